"""Reading and writing by index and by mask, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, table

one_hot = paddle.nn.functional.one_hot
CUBE, MATRIX = floats(4, 3, 5), floats(4, 5)
PICKS, MASK = np.array([2, 0, 2, -1, 1]), floats(4, 5, seed=1) > 0
ALONG = integers(4, 7, high=5)

test_gathering = table(
    Case(
        "gather",
        [dynamic(CUBE, 0), dynamic(PICKS)],
        lambda x, i: [paddle.gather(x, i, a) for a in (0, 1, -1)],
    ),
    Case("gather by a column", [CUBE, np.int32([[3], [1]])], paddle.gather),
    Case("gather by 0-d", [CUBE, np.array(2)], lambda x, i: paddle.gather(x, i, 1)),
    Case("gather nothing", [CUBE, dynamic(PICKS[:0])], pir=paddle.gather),
    Case("gather sizes", [dynamic(CUBE)], lambda x: paddle.gather(paddle.shape(x), paddle.to_tensor([2, 0]))),
    Case("index_select", [CUBE, PICKS], lambda x, i: [paddle.index_select(x, i, a) for a in (0, -2)]),
    *(
        Case(
            f"gather_nd by {n}",
            [dynamic(CUBE, 0), dynamic(integers(2, 6, n, low=-3, high=3), 1)],
            paddle.gather_nd,
        )
        for n in (1, 2, 3)
    ),
    Case("gather_nd of one", [CUBE, np.array([1, 2, 3])], paddle.gather_nd),
    Case("take_along_axis", [MATRIX, ALONG], lambda x, i: paddle.take_along_axis(x, i, -1)),
    Case("take_along_axis broadcasts", [MATRIX, PICKS[None]], lambda x, i: paddle.take_along_axis(x, i, 1)),
    Case("take from a part", [MATRIX, ALONG[:2]], lambda x, i: paddle.take_along_axis(x, i, 1, False)),
    Case("index_sample", [dynamic(MATRIX, 0), dynamic(ALONG, 0)], paddle.index_sample),
    Case(
        "multiplex",
        [MATRIX, -MATRIX, np.int32([[1], [0], [0], [1]])],
        lambda x, y, i: paddle.multiplex([x, y], i),
    ),
    Case(
        "repeat",
        [dynamic(CUBE, 0)],
        legacy=lambda x: op("repeat_interleave", X=x, Repeats=3, dim=1),
        pir=lambda x: [paddle.repeat_interleave(x, 2, a) for a in (None, 0, -1)],
    ),
    Case("repeat by a tensor", [CUBE, np.array([2, 0, 3])], lambda x, n: paddle.repeat_interleave(x, n, 1)),
    Case(
        "nonzero", [dynamic(MASK), ALONG, MASK & False], lambda *inputs: [paddle.nonzero(x) for x in inputs]
    ),
    Case("masked_select", [dynamic(MATRIX, 0), dynamic(MASK, 0)], paddle.masked_select),
    Case("masked_select broadcasts", [MATRIX, MASK[0]], paddle.masked_select),
    Case(
        "one_hot",
        [dynamic(ALONG), np.array(1)],
        lambda x, y: [one_hot(x, 6), one_hot(y, 2)],
    ),
    Case("classes from data", [ALONG, np.int32([7])], pir=one_hot),
    Case("shard_index", [integers(9, 1, high=20)], lambda x: paddle.shard_index(x, 20, 3, 1)),
    Case(
        "subscripts",
        [CUBE, PICKS, MASK[:, :3]],
        pir=lambda x, i, mask: [x[i], x[:, i], x[i, :, i], x[i, i], x[mask], x[x > 0], x[1:, [0, 2]]],
    ),
)


def assigned(x, where, value):
    return paddle.static.setitem(x.clone(), where, value)


def put_in_every_way(x, index, values):
    return [
        paddle.put_along_axis(x, index, values, 1, reduce, include_self, False)
        for reduce in ("assign", "add", "mul", "mean", "amax", "amin")
        for include_self in (True, False)
    ]


test_scattering = table(
    Case(
        "scatter",
        [dynamic(MATRIX, 0), dynamic(PICKS), dynamic(floats(5, 5), 0)],
        lambda x, i, rows: [paddle.scatter(x, i, rows), paddle.scatter(x, i, rows, overwrite=False)],
    ),
    Case("scatter one", [MATRIX, np.array(1), floats(5)], paddle.scatter),
    Case("scatter_nd_add", [CUBE, integers(2, 6, 2, low=-3, high=3), floats(2, 6, 5)], paddle.scatter_nd_add),
    Case("scatter_nd", [integers(6, 2, high=3), floats(6)], lambda i, x: paddle.scatter_nd(i, x, [3, 4])),
    Case("index_add", [CUBE, abs(PICKS), floats(4, 5, 5)], lambda x, i, y: paddle.index_add(x, i, 1, y)),
    Case("index_fill", [CUBE, abs(PICKS)], pir=lambda x, i: paddle.index_fill(x, i, -1, 9.0)),
    Case(
        "index_put",
        [CUBE, PICKS, floats(5, 5), floats(1)],
        pir=lambda x, i, rows, one: [
            paddle.index_put(x, (i, i), rows, accumulate=True),
            paddle.index_put(x, (i, i, i), one),
        ],
    ),
    Case(
        "index_put by a mask",
        [MATRIX, MASK, floats(1), floats(int(MASK.sum()))],
        pir=lambda x, mask, one, many: [
            paddle.index_put(x, (mask,), value, accumulate)
            for value in (one, many)
            for accumulate in (False, True)
        ],
    ),
    Case(
        "subscripts",
        [CUBE, np.array([2, 0]), MASK[:, :3], floats(5)],
        pir=lambda x, i, mask, row: [
            assigned(x, i, 1.5),
            assigned(x, (slice(None), i), row),
            assigned(x, (i, i), row),
            assigned(x, mask, 0.0),
            assigned(x, mask, row),
            assigned(x, x > 0, -1.0),
        ],
    ),
    Case("put_along_axis", [MATRIX, ALONG[:3, :4], floats(4, 7)], put_in_every_way),
    Case("put integers", [integers(4, 5), ALONG, integers(4, 7, low=-9)], put_in_every_way),
    Case(
        "put a number", [MATRIX, PICKS[None, :2]], pir=lambda x, i: paddle.put_along_axis(x, abs(i), 7.0, 1)
    ),
    Case("masked_scatter", [MATRIX, MASK, floats(20)], pir=paddle.masked_scatter),
)
