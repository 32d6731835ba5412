"""Comparisons, logic, bits and masks, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, table

SPECIAL = np.array([0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan], "float32")
WHOLE, ROW = integers(3, 5, low=-9, high=9), integers(5, low=-9, high=9)


def each(*names, of_one=()):
    """The builders of a case that applies each of these tests, of two operands or of the first one."""

    def pir(x, y=None):
        return [getattr(paddle, name)(x, y) for name in names] + [getattr(paddle, name)(x) for name in of_one]

    def legacy(x, y=None):
        renamed = [name + "_v2" * name.startswith("is") for name in of_one]
        return [op(name, result_dtype="bool", X=x, Y=y) for name in names] + [
            op(name, result_dtype="bool", X=x) for name in renamed
        ]

    return {"pir": pir, "legacy": legacy}


RELATIONS = each("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
LOGICAL = each("logical_and", "logical_or", "logical_xor", of_one=["logical_not"])
CLASSES = each(of_one=["isnan", "isinf", "isfinite"])


def bitwise(x, y):
    return [x & y, x | y, x ^ y, ~x]


def shifts(x, y):
    return [
        shift(x, y, is_arithmetic)
        for shift in (paddle.bitwise_left_shift, paddle.bitwise_right_shift)
        for is_arithmetic in (True, False)
    ]


test_logic = table(
    Case("compare special values", [SPECIAL[:, None], SPECIAL], **RELATIONS),
    Case("compare integers", [dynamic(WHOLE, 0), ROW], **RELATIONS),
    Case("compare bools", [WHOLE > 0, ROW > 0], **RELATIONS),
    Case("compare neighbours", [np.float32([1e-9, 1, 0]), np.float32([2e-9, 1 + 1e-7, 1e-7])], **RELATIONS),
    Case("compare with a number", [WHOLE, floats(4)], lambda n, x: [n > 2, n == 0, x <= 0.5]),
    Case("logical", [WHOLE > 0, ROW > 0], **LOGICAL),
    Case("logical on numbers", [SPECIAL[:, None], SPECIAL], **LOGICAL),
    Case("bits", [WHOLE, ROW], bitwise),
    Case("bits of bools", [WHOLE > 0, ROW > 0], bitwise),
    Case("shifts", [WHOLE.astype("int32"), np.int32([0, 1, 31, 32, -1])], pir=shifts),
    Case("where", [WHOLE > 0, dynamic(floats(3, 5), 0), floats(3, 5, seed=1)], paddle.where),
    Case("where broadcasts", [ROW > 0, floats(3, 1), floats(2, 1, 5)], paddle.where),
    Case("where with numbers", [WHOLE > 0], lambda mask: paddle.where(mask, 1.0, -1.0)),
    Case("masked_fill", [floats(3, 5), ROW > 0], lambda x, mask: paddle.masked_fill(x, mask, -np.inf)),
    Case("classes", [SPECIAL], **CLASSES),
    Case("classes of integers", [ROW], **CLASSES),
    Case(
        "isclose",
        [SPECIAL, SPECIAL * 1.001],
        pir=lambda x, y: [paddle.isclose(x, y), paddle.isclose(x, y, 0.01, equal_nan=True)],
        legacy=lambda x, y: op("isclose", Input=x, Other=y, rtol="0.01", atol="0", result_dtype="bool"),
    ),
    Case(
        "allclose",
        [floats(4), floats(4) + 0.01],
        lambda x, y: [paddle.allclose(x, y, atol=a) for a in (0.1, 0.0)],
    ),
    Case(
        "equal_all",
        [WHOLE, WHOLE + 1, ROW],
        lambda x, y, z: [paddle.equal_all(x, other) for other in (x, y, z)],
    ),
    Case(
        "equal_all of dynamic shapes",
        [dynamic(ROW), dynamic(ROW[:3]), dynamic(ROW)],
        lambda x, y, z: [paddle.equal_all(x, y), paddle.equal_all(x, z)],
    ),
)
