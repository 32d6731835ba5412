"""Arg-extremes, sorting and top-k, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, table

CUBE, TIES = floats(2, 5, 20), integers(4, 9, high=4)
HOLES = np.float32([[1, np.nan, 3, -1, 0], [np.nan, 2, 5, np.inf, 1], [4, 0, -np.inf, 7, 2]])


def arg_extremes(x):
    return [
        find(x, axis, keepdim, dtype)
        for find in (paddle.argmax, paddle.argmin)
        for axis, keepdim, dtype in (
            (None, False, "int64"),
            (None, True, "int64"),
            (0, True, "int32"),
            (-1, False, "int64"),
        )
    ]


def joined(results):
    return [x for result in results for x in result]


test_sorting = table(
    Case("arg-extremes", [dynamic(CUBE, 0, 2)], arg_extremes),
    Case("arg-extremes of ties", [TIES], arg_extremes),
    Case("arg-extremes of 0-d", [floats()], arg_extremes),
    Case("arg-extremes with NaN", [HOLES], arg_extremes),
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
        lambda x: [paddle.nanmedian(x), paddle.nanmedian(x, 1, True), *paddle.nanmedian(x, 0, mode="min")],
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
