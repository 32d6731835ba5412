"""Padding and ranges, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, paddle, table

pad = paddle.nn.functional.pad
MODES = ("constant", "reflect", "replicate", "circular")


def in_every_mode(widths, layout):
    return lambda x: [pad(x, widths, mode, 1.5, layout) for mode in MODES]


test_padding = table(
    Case("every axis", [dynamic(floats(2, 3))], lambda x: pad(x, [1, 0, 2, 3], value=-1.5)),
    Case("integers", [integers(2, 3)], lambda x: pad(x, [0, 1, 2, 0], value=7)),
    Case(
        "value from data", [floats(2, 3), floats(1)], pir=lambda x, v: paddle._C_ops.pad(x, [1, 0, 2, 3], v)
    ),
    Case("1-d", [dynamic(floats(2, 3, 5), 2)], in_every_mode([2, 4], "NCL")),
    Case("2-d", [dynamic(floats(2, 3, 4, 5), 0, 2, 3)], in_every_mode([1, 2, 3, 0], "NCHW")),
    Case("NHWC", [floats(2, 4, 5, 3)], in_every_mode([1, 2, 3, 0], "NHWC")),
    Case("3-d", [floats(1, 2, 3, 4, 5)], in_every_mode([1, 2, 0, 1, 2, 1], "NCDHW")),
    Case("NDHWC", [floats(1, 3, 4, 5, 2)], in_every_mode([1, 2, 0, 1, 2, 1], "NDHWC")),
    Case("negative", [floats(1, 2, 4, 5)], in_every_mode([-1, 2, 1, -2], "NCHW")),
    Case("wider than the input", [floats(1, 2, 3)], lambda x: pad(x, [7, 4], "circular", data_format="NCL")),
    Case("widths from data", [floats(1, 2, 3, 4, 5), np.int32([1, 2, 0, 1, 2, 0])], pad),
)


def size(x, dtype="int64"):
    return paddle.shape(x)[0].astype(dtype)


test_ranges = table(
    Case(
        "fixed",
        [floats(1)],
        lambda x: [
            x + 1,
            paddle.arange(5),
            paddle.arange(10, -3, -4, "int32"),
            paddle.arange(0.5, 3, 0.25, "float32"),
            paddle.arange(0, 1, 0.1, "float32"),
            paddle.arange(0, 0.3, 0.1, "float64"),
        ],
    ),
    Case(
        "up to a size",
        [dynamic(floats(7))],
        lambda x: [paddle.arange(size(x)), paddle.arange(1, size(x, "float32"), 2, "float32")],
    ),
    Case("from data", [np.array([9]), np.array([-2]), np.array([-3])], paddle.arange),
    Case(
        "floats from data",
        [np.float32([0.5]), np.float32([4]), np.float32([0.75])],
        lambda *bounds: paddle.arange(*bounds, "float32"),
    ),
    Case("nothing", [np.array([3])], pir=lambda n: paddle.arange(n, n)),
    Case("with its end", [np.float32([4])], pir=lambda n: paddle.range(1, n, 0.5, "float32")),
    Case(
        "linspace",
        [floats(1), dynamic(floats(7))],
        lambda x, y: [
            paddle.linspace(x, 5, 1),
            paddle.linspace(-1, 1, size(y, "int32")),
            paddle.linspace(-7, 10, 6, "int64"),
        ],
    ),
    Case("logspace", [floats(1)], lambda x: paddle.logspace(x, 3, 5, 2.0)),
)
