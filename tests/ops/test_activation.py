"""Activations, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, op, paddle, ragged, table, weight

F = paddle.nn.functional
X = dynamic(floats(3, 37, low=-8, high=8), 0)
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, 3, -3, 6, 25, -25, 100, -100, 1e-20], "float32")
IMAGE = floats(2, 4, 3, 6)


def both(name, pir, legacy_name, **attributes):
    return Case(
        name,
        [X, EDGES],
        pir=lambda *inputs: [pir(x) for x in inputs],
        legacy=lambda *inputs: [op(legacy_name, X=x, **attributes) for x in inputs],
    )


test_activations = table(
    both("relu", F.relu, "relu"),
    both("relu6", F.relu6, "relu6"),
    both("hardtanh", lambda x: F.hardtanh(x, -1.5, 2.0), "brelu", t_min=-1.5, t_max=2.0),
    both("hardsigmoid", lambda x: F.hardsigmoid(x, 0.3, 0.4), "hard_sigmoid", slope=0.3, offset=0.4),
    both("hardswish", F.hardswish, "hard_swish"),
    both("sigmoid", F.sigmoid, "sigmoid"),
    both("swish", F.swish, "swish"),
    both("silu", F.silu, "silu"),
    both("gelu", F.gelu, "gelu"),
    both("gelu by tanh", lambda x: F.gelu(x, True), "gelu", approximate=True),
    both("leaky_relu", lambda x: F.leaky_relu(x, 0.1), "leaky_relu", alpha=1.5),
    Case("rrelu", [X], pir=lambda x: F.rrelu(x, 0.1, 0.4, training=False)),
    both("elu", lambda x: F.elu(x, 0.7), "elu", alpha=2.0),
    both("selu", F.selu, "selu", scale=1.2, alpha=0.5),
    both("celu", lambda x: F.celu(x, 0.7), "celu", alpha=2.0),
    both("softplus", F.softplus, "softplus", beta=2.0, threshold=3.0),
    both("mish", F.mish, "mish", threshold=2.0),
    both("logsigmoid", F.log_sigmoid, "logsigmoid"),
    both("softsign", F.softsign, "softsign"),
    both("stanh", paddle.stanh, "stanh", scale_a=0.3, scale_b=2.0),
    both("tanh_shrink", F.tanhshrink, "tanh_shrink"),
    both("hardshrink", F.hardshrink, "hard_shrink", threshold=1.0),
    both("softshrink", F.softshrink, "softshrink", **{"lambda": 1.0}),
    both("thresholded_relu", lambda x: F.thresholded_relu(x, 0.5, -2.0), "thresholded_relu", threshold=1.0),
    Case(
        "swiglu",
        [IMAGE, floats(2, 4, 3, 6, seed=1)],
        pir=lambda x, y: [paddle._C_ops.swiglu(x, y), paddle._C_ops.swiglu(x, None)],
    ),
    Case(
        "prelu",
        [dynamic(IMAGE, 0, 2), weight(floats(1)), weight(floats(4)), weight(floats(6))],
        lambda x, one, first, last: [F.prelu(x, one), F.prelu(x, first), F.prelu(x, last, "NHWC")],
    ),
    Case(
        "prelu by element",
        [IMAGE, weight(floats(1, 4, 3, 6))],
        legacy=lambda x, slopes: op("prelu", X=x, Alpha=slopes, mode="element"),
    ),
    Case("maxout", [dynamic(IMAGE, 0)], lambda x: [F.maxout(x, 2), F.maxout(x, 3, -1)]),
    Case("0-d and empty", [floats(), floats(0, 3)], pir=lambda x, y: [F.gelu(x), F.relu(y), F.sigmoid(y)]),
    Case("float64", [floats(9, dtype="float64")], pir=lambda x: [F.gelu(x), F.sigmoid(x)], tolerance=1e-12),
    Case("keeps LoD", [ragged(floats(5, 4), [0, 2, 5])], legacy=lambda x: op("relu", X=x)),
)
