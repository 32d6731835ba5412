from support.oracle import Case, dynamic, floats, op, paddle, table, weight, ragged

test_shapes = table(
    Case("flatten", [dynamic(floats(2, 3, 4), 0)], lambda x: paddle.reshape(x, [-1, 12])),
    Case("copy a size", [floats(2, 3)], legacy=lambda x: op("reshape2", X=x, shape=[0, 3, 1])),
    Case("lod", [ragged(floats(5, 4), [0, 2, 5])], legacy=lambda x: op("reshape2", X=x, shape=[0, 2, 2])),
    Case(
        "w",
        [floats(2, 3), weight(floats(2, 3))],
        lambda x, w: [paddle.transpose(x, [1, 0]), paddle.transpose(w, [1, 0])],
    ),
)
