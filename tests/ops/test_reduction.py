"""Reductions and scans, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, ragged, table

raw = paddle._C_ops
CUBE, WHOLE = floats(2, 3, 20), integers(3, 4, low=-5, high=6)
HOLES = np.float32([[1, np.nan, 3, -1], [np.nan, 2, 2, np.inf], [4, 0, -np.inf, 4]])
AXES = ((None, False), (None, True), (1, False), (-1, True), ([0, 2], False))


def folds(names, axes=AXES):
    """The builders of a case that applies each of these reductions over each choice of axes."""

    def pir(x):
        return [getattr(paddle, name)(x, axis, keepdim=keep) for name in names.split() for axis, keep in axes]

    def legacy(x):
        return [
            op(
                f"reduce_{name}",
                X=x,
                dim=np.ravel(axis or 0).tolist(),
                keep_dim=keep,
                reduce_all=axis is None,
            )
            for name in names.split()
            for axis, keep in axes
        ]

    return {"pir": pir, "legacy": legacy}


FIRST, LAST = [(0, False)], [(-1, False)]

test_reductions = table(
    *(Case(name, [dynamic(CUBE, 0, 2)], **folds(name)) for name in ("sum", "mean", "prod", "max", "min")),
    Case("amax", [dynamic(CUBE)], **folds("amax amin", AXES[2:])),
    *(Case(name, [dynamic(edge < CUBE)], **folds(name)) for name, edge in (("all", -1.8), ("any", 1.8))),
    Case(
        "logsumexp",
        [dynamic(CUBE * 50)],
        pir=folds("logsumexp")["pir"],
        legacy=lambda x: op("logsumexp", X=x, axis=[0, -1], keepdim=True),
    ),
    Case("any number", [WHOLE], pir=folds("all any", LAST)["pir"]),
    Case("int64", [WHOLE], **folds("sum prod max min", FIRST)),
    Case("int32", [WHOLE.astype("int32")], **folds("sum prod max min", FIRST)),
    Case("mean of integers", [WHOLE], **folds("mean", LAST)),
    Case("count", [WHOLE > 0], pir=paddle.sum),
    Case(
        "sum as",
        [CUBE * 3],
        pir=lambda x: [paddle.sum(x, 1, dtype) for dtype in ("float64", "int64")],
        legacy=lambda x: op("reduce_sum", X=x, dim=[1], in_dtype=5, out_dtype=6, result_dtype="float64"),
    ),
    Case("0-d", [floats()], **folds("sum mean prod max", [*LAST, (None, True)])),
    Case("empty", [floats(0, 3)], pir=folds("sum prod mean", FIRST)["pir"]),
    Case("none left", [floats(0, 3)], pir=folds("sum max", LAST)["pir"]),
    Case("special values", [HOLES], **folds("sum mean max min", LAST)),
    Case("without NaN", [HOLES], pir=folds("nansum nanmean", LAST)["pir"]),
    Case("variance", [dynamic(CUBE)], pir=folds("var std")["pir"]),
    Case("biased variance", [CUBE], pir=lambda x: [paddle.var(x, 1, False), paddle.var(x, 1, correction=2)]),
    Case(
        "kernels of moments",
        [HOLES, CUBE],
        pir=lambda holes, x: [
            raw.nansum(holes, [1], None, True),
            raw.var(x, [0, 2], False, True, 1.0),
            raw.std(x, [1], True, False, 0.0),
            raw.variance(x, [1], False),
        ],
    ),
    Case("reduce_as", [CUBE, floats(3, 1)], paddle.reduce_as),
    Case("mean of all", [CUBE], pir=paddle._C_ops.mean_all, legacy=lambda x: op("mean", X=x)),
    Case("of sizes", [dynamic(CUBE)], lambda x: paddle.reshape(x, [paddle.prod(paddle.shape(x))])),
    Case("keeps LoD", [ragged(floats(5, 4), [0, 2, 5])], legacy=lambda x: op("reduce_sum", X=x, dim=[1])),
)

test_norms = table(
    *(
        Case(
            f"order {p}",
            [dynamic(CUBE.round(1), 0)],
            lambda x, p=p: [paddle.linalg.vector_norm(x, p, axis, keepdim) for axis, keepdim in AXES[:4]],
        )
        for p in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)
    ),
    Case(
        "frobenius",
        [CUBE],
        lambda x: [paddle.linalg.norm(x, "fro", [0, 2], keepdim) for keepdim in (False, True)],
    ),
    Case("dist", [CUBE, floats(20)], lambda x, y: [paddle.dist(x, y, p) for p in (0, 1, 2, np.inf)]),
    Case("normalize", [CUBE], pir=paddle.nn.functional.normalize),
    Case("cosine", [CUBE, floats(2, 3, 20, seed=1)], pir=paddle.nn.functional.cosine_similarity),
    Case("renorm", [CUBE], lambda x: paddle.renorm(x, 2.0, -1, 2.5)),
    Case(
        "norm",
        [CUBE],
        pir=lambda x: paddle._C_ops.norm(x, -2, 0.1, False)[0],
        legacy=lambda x: op("norm", X=x, axis=1, epsilon=0.1),
    ),
    Case(
        "of all elements",
        [CUBE],
        legacy=lambda x: [
            op("l1_norm", X=x),
            op("squared_l2_norm", X=x),
            *(op("clip_by_norm", X=x, max_norm=limit) for limit in (1.0, 99.0)),
        ],
    ),
)

WAYS = [(exclusive, reverse) for exclusive in (False, True) for reverse in (False, True)]

test_scans = table(
    Case("cumsum", [dynamic(CUBE, 2)], lambda x: [paddle.cumsum(x, axis) for axis in (None, 0, 1, -1)]),
    Case(
        "cumsum of integers",
        [WHOLE, WHOLE.astype("int32")],
        lambda x, y: [paddle.cumsum(x, 1), paddle.cumsum(y, 0)],
    ),
    Case("positions", [dynamic(WHOLE)], lambda x: paddle.cumsum(paddle.ones_like(x), 1)),
    Case("0-d", [floats()], lambda x: [paddle.cumsum(x, 0), paddle.cumsum(x)]),
    Case(
        "exclusive and reverse",
        [CUBE],
        pir=lambda x: [paddle._C_ops.cumsum(x, 1, False, *way) for way in WAYS],
        legacy=lambda x: [
            op(name, X=x, exclusive=exclusive, reverse=reverse, **{key: 1})
            for name, key in (("cumsum", "axis"), ("cumprod", "dim"), ("logcumsumexp", "axis"))
            for exclusive, reverse in WAYS
        ],
    ),
    Case("cumprod", [CUBE], lambda x: paddle.cumprod(x, -2)),
    Case("logcumsumexp", [CUBE * 50], lambda x: [paddle.logcumsumexp(x, 2), paddle.logcumsumexp(x)]),
    Case("cummax", [WHOLE, HOLES], lambda x, y: [*paddle.cummax(x, 1), *paddle.cummax(y, -1, "int32")]),
    Case("cummin", [WHOLE, HOLES], lambda x, y: [*paddle.cummin(x), *paddle.cummin(y, 0)]),
)
