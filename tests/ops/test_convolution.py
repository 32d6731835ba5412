"""Convolutions and matrix products, against live Paddle."""

from functools import partial

from support.oracle import Case, dynamic, floats, op, paddle, table, weight

F = paddle.nn.functional
IMAGE = dynamic(floats(2, 4, 9, 10), 0, 2, 3)
IMAGE_NHWC = dynamic(floats(2, 9, 10, 4), 0, 1, 2)
VOLUME = floats(2, 4, 5, 6, 5)


def conv(name, function, image, filters, **settings):
    return Case(name, [image, weight(floats(*filters) / 4)], partial(function, **settings))


test_convolution = table(
    conv("3x3", F.conv2d, IMAGE, (5, 4, 3, 3), padding=1),
    conv("strided and dilated", F.conv2d, IMAGE, (5, 4, 2, 3), stride=(2, 1), dilation=(3, 2)),
    conv("uneven padding", F.conv2d, IMAGE, (3, 4, 3, 3), padding=[0, 2, 3, 1], stride=2),
    conv("SAME drops dilation", F.conv2d, IMAGE, (3, 4, 4, 3), padding="SAME", stride=2, dilation=2),
    conv("VALID", F.conv2d, IMAGE, (3, 4, 1, 1), padding="VALID", stride=3),
    conv("groups", F.conv2d, IMAGE, (6, 2, 3, 3), groups=2),
    conv("depthwise", F.conv2d, IMAGE, (4, 1, 5, 5), groups=4, padding=2, stride=(1, 2)),
    conv("depthwise with a multiplier", F.conv2d, IMAGE, (8, 1, 3, 3), groups=4),
    conv("NHWC", F.conv2d, IMAGE_NHWC, (5, 4, 3, 3), padding=1, data_format="NHWC"),
    conv("1-d", F.conv1d, dynamic(floats(2, 4, 11), 0, 2), (5, 4, 3), padding=2, stride=2),
    conv("3-d", F.conv3d, VOLUME, (4, 2, 2, 3, 2), padding=1, stride=(2, 1, 2), dilation=(2, 1, 1), groups=2),
    Case("computed filter", [IMAGE, floats(3, 4, 2, 2)], F.conv2d),
    Case("empty batch", [dynamic(floats(0, 4, 5, 5), 0), weight(floats(3, 4, 3, 3))], pir=F.conv2d),
)

test_transposed_convolution = table(
    conv("2x2", F.conv2d_transpose, IMAGE, (4, 3, 2, 2), stride=2),
    conv("overlapping", F.conv2d_transpose, IMAGE, (4, 3, 3, 4), stride=2, padding=1, output_padding=(1, 0)),
    conv(
        "dilated groups", F.conv2d_transpose, IMAGE, (4, 3, 3, 3), dilation=2, groups=2, padding=[0, 1, 2, 0]
    ),
    conv("depthwise", F.conv2d_transpose, IMAGE, (4, 1, 4, 4), stride=2, padding=1, groups=4),
    conv("output size", F.conv2d_transpose, IMAGE.array, (4, 2, 3, 3), stride=2, output_size=(20, 21)),
    conv("SAME", F.conv2d_transpose, IMAGE.array, (4, 2, 3, 3), stride=2, padding="SAME"),
    conv("NHWC", F.conv2d_transpose, IMAGE_NHWC, (4, 2, 3, 3), stride=3, data_format="NHWC"),
    conv("3-d", F.conv3d_transpose, VOLUME, (4, 2, 3, 2, 2), stride=2, padding=1, output_padding=(1, 0, 1)),
)


def product(name, left, right, transpose_x=False, transpose_y=False, dtype="float32"):
    return Case(
        name,
        [floats(*left, dtype=dtype), floats(*right, dtype=dtype, seed=1)],
        pir=lambda x, y: paddle.matmul(x, y, transpose_x, transpose_y),
        legacy=lambda x, y: op("matmul_v2", X=x, Y=y, trans_x=transpose_x, trans_y=transpose_y),
    )


test_matmul = table(
    Case("weights", [dynamic(floats(2, 5, 7), 0, 1), weight(floats(7, 3)), weight(floats(3))], F.linear),
    product("broadcast", (2, 1, 3, 4), (5, 4, 2)),
    product("transposed", (2, 4, 3), (2, 5, 4), transpose_x=True, transpose_y=True),
    product("vector first", (4,), (2, 5, 4), transpose_y=True),
    product("vector last", (2, 4, 3), (4,), transpose_x=True),
    product("two vectors", (4,), (4,)),
    product("integers", (3, 4), (4, 2), dtype="int64"),
    product("float64", (3, 4), (4, 2), dtype="float64"),
    Case("bmm", [floats(2, 3, 4), floats(2, 4, 5)], paddle.bmm, legacy=lambda x, y: op("bmm", X=x, Y=y)),
    Case("bilinear", [floats(3, 4), floats(3, 5), floats(2, 4, 5), floats(1, 2)], F.bilinear),
    Case(
        "first version",
        [floats(2, 3, 4), floats(5, 4)],
        legacy=lambda x, y: op("matmul", X=x, Y=y, transpose_Y=True, alpha=0.5),
    ),
    Case(
        "mul",
        [floats(2, 3, 2, 2), weight(floats(2, 2, 5))],
        legacy=lambda x, y: op("mul", X=x, Y=y, x_num_col_dims=2, y_num_col_dims=2),
    ),
    Case(
        "fc",
        [floats(2, 3, 4), weight(floats(12, 5)), weight(floats(5))],
        legacy=lambda x, w, bias: op("fc", Input=x, W=w, Bias=bias, activation_type="relu"),
    ),
)
