"""Arithmetic, casts and the functions of one number, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, ragged, table, weight

CUBE, ROW = floats(2, 3, 4), floats(4, seed=1)
WHOLE, DIVISORS = integers(3, 4, low=-20, high=20), np.array([3, -3, 7, -1])
SPECIAL = np.array([0, -0.0, 1.5, -2.5, 0.5, np.inf, -np.inf, np.nan], "float32")
BINARY = "add subtract multiply divide maximum minimum remainder floor_divide"
ANYWHERE = (
    "exp expm1 erf sin cos tan atan sinh cosh tanh asinh abs sign square floor ceil trunc round reciprocal"
)
LEGACY_NAMES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
    "remainder": "mod",
    "floor_divide": "floordiv",
}


def each(names):
    """The builders of a case that applies each of these functions."""

    def legacy(x, y=None):
        if y is None:
            return [op(name, X=x) for name in names.split()]
        return [op(f"elementwise_{LEGACY_NAMES.get(name, name)}", X=x, Y=y) for name in names.split()]

    return {
        "pir": lambda *inputs: [getattr(paddle, name)(*inputs) for name in names.split()],
        "legacy": legacy,
    }


test_two_operands = table(
    Case("floats", [dynamic(CUBE, 0), ROW], **each(BINARY)),
    Case("both stretch", [floats(3, 1), floats(2, 1, 4)], **each(BINARY)),
    Case("integers", [WHOLE, DIVISORS], **each(BINARY)),
    Case("int32", [WHOLE.astype("int32"), DIVISORS.astype("int32")], **each(BINARY)),
    Case("0-d", [floats(), ROW], **each(BINARY)),
    Case("empty", [floats(0, 4), ROW], pir=lambda x, y: [x + y, x / y]),
    Case("bools", [WHOLE > 0, DIVISORS > 0], pir=lambda x, y: [x + y, x * y]),
    Case("promotion", [CUBE, floats(4, dtype="float64")], lambda x, y: [x + y, y * x]),
    Case("with numbers", [WHOLE], lambda x: [x + 2, x * 0.5, 3 - x, x / 4, x // 3, x % 3, x**2]),
    Case(
        "special values", [SPECIAL[:, None], SPECIAL], **each("add multiply divide fmax fmin maximum minimum")
    ),
    Case("copysign", [SPECIAL[:, None], SPECIAL[:-1]], pir=paddle.copysign),
    Case("heaviside", [SPECIAL[:5], floats(5)], paddle.heaviside),
    Case(
        "atan2",
        [CUBE, floats(2, 3, 4, seed=1), WHOLE],
        lambda y, x, n: [paddle.atan2(y, x), paddle.atan2(n, n)],
    ),
    Case("towards zero", [WHOLE, DIVISORS], pir=lambda x, y: paddle.divide(x, y, rounding_mode="trunc")),
    Case("powers", [abs(CUBE), ROW], lambda x, y: [x**y, *(x**n for n in (0, 1, 2, 3, 0.5, -0.5, -1, 1.7))]),
    Case("integer powers", [WHOLE, abs(DIVISORS)], paddle.pow),
    Case("large integer powers", [np.array([3, -7, 2]), np.array([39, 21, 62])], paddle.pow),
    Case(
        "legacy axis",
        [dynamic(CUBE, 0), weight(floats(3)), floats(2, 3), floats(3, 1)],
        legacy=lambda x, a, b, c: [
            op("elementwise_add", X=x, Y=a, axis=1),
            op("elementwise_sub", X=a, Y=x, axis=1),
            op("elementwise_mul", X=x, Y=b, axis=0),
            op("elementwise_div", X=x, Y=c, axis=1),
            op("elementwise_max", X=x, Y=c, axis=-1),
        ],
    ),
    Case(
        "keeps LoD",
        [ragged(floats(5, 4), [0, 2, 5]), ROW],
        legacy=lambda x, y: op("elementwise_add", X=x, Y=y),
    ),
    Case("add_n", [CUBE, CUBE * 2], lambda x, y: [paddle.add_n([x, y, x]), paddle.add_n([x])]),
    Case("lerp", [CUBE, ROW, floats(3, 1)], paddle.lerp),
)

# Apart from the rest, since the model is translated again for these sizes.
test_a_dynamic_size_of_1_stretches = table(
    Case("add", [dynamic(floats(1, 4)), dynamic(floats(3, 4))], paddle.add),
    Case(
        "einsum",
        [dynamic(floats(2, 1)), dynamic(floats(3, 4))],
        lambda x, y: paddle.einsum("ij,jk->ik", x, y),
    ),
)

test_one_operand = table(
    Case("anywhere", [dynamic(floats(3, 21), 0)], **each(ANYWHERE)),
    Case("special values", [SPECIAL], **each(ANYWHERE + " log log1p")),
    Case("positive", [floats(21, low=0.01, high=50)], **each("log log2 log10 log1p sqrt rsqrt")),
    Case("within 1", [floats(21, low=-0.99, high=0.99)], **each("asin acos atanh")),
    Case("above 1", [floats(21, low=1, high=9)], **each("acosh")),
    Case("of integers", [abs(WHOLE) + 1], pir=each("exp log sqrt sin abs sign square floor round")["pir"]),
    Case("float64", [floats(9, dtype="float64")], **each(ANYWHERE), tolerance=1e-12),
    Case("gamma", [floats(21, low=-3, high=9)], **each("lgamma digamma")),
    Case("erfinv", [np.float32([-1, -0.999, -0.3, 0, 0.7, 1])], **each("erfinv")),
    Case("i0", [ROW], pir=paddle.i0),
    Case("decimals", [CUBE * 100], pir=lambda x: [paddle.round(x, 1), paddle.round(x, -1)]),
    Case("logit", [floats(21, low=-0.2, high=1.2)], lambda x: [paddle.logit(x, 0.1), paddle.logit(x)]),
    Case("scale", [CUBE], lambda x: [paddle.scale(x, 2.5, -1.0), paddle.scale(x, 2.5, -1.0, False)]),
    Case("scale integers", [WHOLE], lambda x: [paddle.scale(x, 2.5, 1.5), paddle.scale(x, -3, 2, False)]),
    Case("scale by a tensor", [CUBE, floats(1)], lambda x, factor: paddle.scale(x, factor, 0.5)),
    Case("clip", [CUBE], lambda x: [paddle.clip(x, -0.5, 1), paddle.clip(x, 0), paddle.clip(x, max=0.25)]),
    Case("clip special values", [SPECIAL], lambda x: [paddle.clip(x, -1, 1), paddle.clip(x, 0)]),
    Case("clip integers", [WHOLE], lambda x: [paddle.clip(x, -3, 5), paddle.clip(x, 0)]),
    Case("clip by tensors", [CUBE, floats(1, high=0), floats(low=0)], paddle.clip),
    Case(
        "cast",
        [CUBE * 3, WHOLE, WHOLE > 0],
        lambda *inputs: [
            paddle.cast(x, dtype)
            for x in inputs
            for dtype in ("bool", "int32", "int64", "float16", "float64")
        ],
    ),
    Case(
        "cast wraps",
        [np.array([-1, 300, 2**33 + 5])],
        lambda x: [x.astype(t) for t in ("uint8", "int8", "int32")],
    ),
    Case("through bfloat16", [CUBE], pir=lambda x: x.astype("bfloat16").astype("float32"), tolerance=1e-2),
)
