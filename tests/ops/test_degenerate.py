"""0-d and empty tensors, against live Paddle."""

import numpy as np
import pytest
from support.oracle import Case, dynamic, floats, paddle, table

pytestmark = pytest.mark.slow

F = paddle.nn.functional
EMPTY, NO_INDEX = floats(0, 4), np.zeros(0, "int64")

test_0_d = table(
    Case(
        "orders",
        [floats()],
        pir=lambda x: [paddle.argsort(x), *paddle.kthvalue(x, 1), *paddle.mode(x), paddle.median(x)],
    ),
    Case(
        "scans", [floats()], pir=lambda x: [paddle.cumprod(x, 0), paddle.logcumsumexp(x), *paddle.cummax(x)]
    ),
    Case(
        "norms",
        [floats()],
        pir=lambda x: [paddle.linalg.vector_norm(x), paddle.logsumexp(x), paddle.dist(x, -x)],
    ),
    Case(
        "masks",
        [floats()],
        pir=lambda x: [paddle.masked_select(x, x < 9), paddle.where(x > 0, x, -x), paddle.any(x > 0)],
    ),
    Case(
        "spreads",
        [floats()],
        pir=lambda x: [paddle.repeat_interleave(x, 2), paddle.diagflat(x), paddle.kron(x, x)],
    ),
    Case(
        "unique",
        [floats()],
        pir=lambda x: [paddle.unique(x), paddle.unique_consecutive(x), paddle.histogram(x, 3)],
    ),
    Case(
        "by index",
        [floats(3), np.array(1), floats()],
        pir=lambda x, i, y: [x[i], paddle.scatter(x, i, y), paddle.searchsorted(x.sort(), y)],
    ),
    Case("prelu", [floats(), floats(1)], pir=F.prelu),
)

test_empty = table(
    *(
        Case(f"{name}, {kind}", inputs, pir=function)
        for kind, inputs in (
            ("fixed", [EMPTY, NO_INDEX]),
            ("dynamic", [dynamic(EMPTY, 0), dynamic(NO_INDEX)]),
        )
        for name, function in {
            "orders": lambda x, i: [paddle.argmax(x, 1), paddle.argsort(x, 0), paddle.sort(i)],
            "scans": lambda x, i: [paddle.cumsum(x, 0), paddle.cumprod(x, 1), paddle.cumsum(i)],
            "folds": lambda x, i: [
                x.sum(),
                x.mean(0),
                paddle.linalg.vector_norm(x, axis=0),
                paddle.all(i > 0),
                paddle.any(i > 0),
            ],
            "gathers": lambda x, i: [
                paddle.gather(x, i),
                paddle.gather_nd(x, i[:, None]),
                paddle.index_select(x, i, 1),
                F.one_hot(i, 3),
            ],
            "scatters": lambda x, i: [
                paddle.scatter(paddle.ones([2, 4]), i, x),
                paddle.scatter_nd_add(paddle.ones([2, 4]), i[:, None], x),
            ],
            "masks": lambda x, i: [
                paddle.nonzero(x),
                paddle.masked_select(x, x > 0),
                paddle.where(x > 0, x, -x),
                paddle.unique(i),
                paddle.bincount(i),
            ],
            "matrices": lambda x, i: [
                paddle.tril(x),
                paddle.diag(i),
                paddle.einsum("ij,ik->jk", x, x),
                paddle.repeat_interleave(x, 2, 0),
            ],
            "pad": lambda x, i: [F.pad(x, [1, 1, 0, 2], value=3.0), i + 1],
        }.items()
    )
)
