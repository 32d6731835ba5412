"""Arg-extremes, sorting and top-k, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, table

CUBE, TIES = floats(2, 5, 20), integers(4, 9, high=4)
HOLES = np.float32([[1, np.nan, 3, -1, 0], [np.nan, 2, 5, np.inf, 1], [4, 0, -np.inf, 7, 2]])


WAYS = ((None, False, 3), (None, True, 3), (0, True, 2), (-1, False, 3))  # 2 is int32, and 3 is int64
ARG_EXTREMES = {
    "pir": lambda x: [
        find(x, axis, keep, f"int{32 * (dtype - 1)}")
        for find in (paddle.argmax, paddle.argmin)
        for axis, keep, dtype in WAYS
    ],
    "legacy": lambda x: [
        op(name, X=x, axis=axis or 0, flatten=axis is None, keepdims=keep, dtype=dtype)
        for name in ("arg_max", "arg_min")
        for axis, keep, dtype in WAYS
    ],
}


def joined(results):
    return [x for result in results for x in result]


test_sorting = table(
    Case("arg-extremes", [dynamic(CUBE, 0, 2)], **ARG_EXTREMES),
    Case("arg-extremes of ties", [TIES], **ARG_EXTREMES),
    Case("arg-extremes of 0-d", [floats()], **ARG_EXTREMES),
    Case("arg-extremes with NaN", [HOLES], **ARG_EXTREMES),
    Case(
        "topk",
        [dynamic(CUBE, 0, 2)],
        lambda x: joined(
            [paddle.topk(x, 3), paddle.topk(x, 1), paddle.topk(x, 5, 1, False), paddle.topk(x, 2, -3)]
        ),
    ),
    Case(
        "topk of long rows",
        [floats(3, 2000)],
        lambda x: joined(paddle.topk(x, 30, -1, up) for up in (True, False)),
    ),
    Case(
        "topk with NaN",
        [HOLES],
        lambda x: joined(paddle.topk(x, k, -1, up) for k in (1, 3) for up in (True, False)),
    ),
    Case("topk values of ties", [integers(2, 900)], lambda x: paddle.topk(x, 200)[0]),
    Case("k from data", [CUBE, np.int32([4])], paddle.topk),
    Case("topk of 0-d", [floats()], lambda x: paddle.topk(x, 1)),
    Case("top_k", [CUBE], legacy=lambda x: op("top_k", "Out Indices", X=x, k=2)),
    Case(
        "sort", [dynamic(CUBE)], lambda x: [paddle.sort(x, 1), paddle.argsort(x), paddle.argsort(x, 0, True)]
    ),
    Case(
        "stable", [TIES], lambda x: [paddle.argsort(x, -1, descending, True) for descending in (False, True)]
    ),
    Case(
        "sort with NaN", [HOLES], lambda x: [paddle.argsort(x), paddle.argsort(x, -1, True), paddle.sort(x)]
    ),
    Case(
        "median kernel",
        [CUBE, HOLES],
        pir=lambda x, y: [
            paddle._C_ops.median(x, [0, 2], False, "avg")[0],
            paddle._C_ops.median(y, [1], True, "min")[0],
        ],
    ),
    Case("kthvalue", [CUBE], lambda x: [*paddle.kthvalue(x, 2), *paddle.kthvalue(x, 5, 1, True)]),
    Case("mode", [TIES.astype("float32")], lambda x: [*paddle.mode(x), *paddle.mode(x, 0, True)]),
    Case(
        "median",
        [CUBE],
        pir=lambda x: [paddle.median(x), paddle.median(x, 1, True), *paddle.median(x, -1, mode="min")],
    ),
    Case(
        "median of others",
        [TIES, HOLES],
        pir=lambda x, y: [paddle.median(x, 0), *paddle.median(y, 1, mode="min")],
    ),
    Case(
        "nanmedian",
        [HOLES],
        pir=lambda x: [
            paddle.nanmedian(x),
            paddle.nanmedian(x, 1, True),
            *paddle.nanmedian(x, 0, mode="min"),
        ],
    ),
    Case(
        "searchsorted",
        [np.sort(TIES), integers(4, 3, low=-1, high=5), np.float32([0, 1, 2, 2, 5]), HOLES],
        lambda rows, x, edges, y: [
            paddle.searchsorted(rows, x),
            paddle.searchsorted(rows, x, True, True),
            paddle.bucketize(y, edges),
        ],
    ),
)


def unique(x, **settings):
    return paddle.unique(x, True, True, True, **settings)


def runs(x, **settings):
    return paddle.unique_consecutive(x, True, True, **settings)


ROWS = integers(9, 2, high=2)

test_counting = table(
    Case("unique", [dynamic(TIES)], lambda x: [*unique(x), paddle.unique(x)]),
    Case("unique rows", [ROWS], lambda x: [*unique(x, axis=0, dtype="int32"), *unique(x.T, axis=-1)]),
    Case("in order of appearance", [TIES[0]], legacy=lambda x: op("unique", "Out Index", X=x, dtype=3)),
    Case("runs", [TIES, ROWS], lambda x, y: [*runs(x), *runs(y, axis=0)]),
    Case(
        "bincount",
        [dynamic(TIES[0]), dynamic(floats(9))],
        lambda x, weights: [paddle.bincount(x), paddle.bincount(x, weights, 7), paddle.bincount(x, x)],
    ),
    Case("histogram", [CUBE], lambda x: [paddle.histogram(x, 7), paddle.histogram(x, 4, -1, 1.5)]),
    Case(
        "histogram of integers",
        [TIES, TIES * 0],
        lambda x, y: [paddle.histogram(x, 3), paddle.histogram(y, 4)],
    ),
    Case(
        "density",
        [CUBE],
        lambda x: [paddle.histogram(x, 5, -1, 1, x * x, density) for density in (False, True)],
    ),
)
