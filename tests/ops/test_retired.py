"""Ops and settings that Paddle 3 does not run on a CPU, most of them from older programs, against their definitions."""

import numpy as np
import pytest
from support.oracle import floats

import oarlock as ol

IMAGE, ROWS = floats(1, 2, 3, 4), floats(3, 4)
LENGTHS = np.linalg.norm(ROWS, axis=1, keepdims=True)
AROUND = [(0, 0), (0, 0), (1, 0), (2, 3)]


def result(op_type, attrs=None, output="Out", **inputs):
    scope = ol.Scope()
    for slot, array in inputs.items():
        scope[slot] = ol.tensor(np.asarray(array))
    ol.create_op(op_type, {slot: [slot] for slot in inputs}, {output: ["result"]}, attrs).run(scope, "cpu")
    return scope["result"].numpy()


@pytest.mark.parametrize(
    ("op_type", "attrs", "inputs", "wanted"),
    [
        ("pad2d", {"paddings": [1, 0, 2, 3], "mode": "edge"}, {"X": IMAGE}, np.pad(IMAGE, AROUND, "edge")),
        (
            "pad2d",
            {"mode": "reflect"},
            {"X": IMAGE, "Paddings": [1, 0, 2, 3]},
            np.pad(IMAGE, AROUND, "reflect"),
        ),
        ("pad_constant_like", {"pad_value": 2.0}, {"X": floats(3), "Y": np.float32([1])}, [1, 2, 2]),
        ("one_hot", {"depth": 3}, {"X": [[2], [0]]}, [[0, 0, 1], [1, 0, 0]]),
        ("one_hot", {"depth": 2, "allow_out_of_range": True}, {"X": [[2], [0]]}, [[0, 0], [1, 0]]),
        ("cos_sim", {}, {"X": ROWS, "Y": ROWS[:1]}, ROWS @ ROWS[:1].T / LENGTHS / LENGTHS[0]),
        ("diag", {}, {"Diagonal": [1, 2]}, [[1, 0], [0, 2]]),
        ("isfinite", {}, {"X": np.float32([1, np.inf])}, False),
        ("isinf", {}, {"X": np.float32([1, np.inf])}, True),
        ("isnan", {}, {"X": np.float32([1, np.inf])}, False),
        ("minus", {}, {"X": [5], "Y": [3]}, [2]),
        ("soft_relu", {"threshold": 1.0}, {"X": ROWS}, np.log1p(np.exp(ROWS.clip(-1, 1)))),
        ("swish", {"beta": 2.0}, {"X": ROWS}, ROWS / (1 + np.exp(-2 * ROWS))),
        ("relu6", {"threshold": 1.0}, {"X": ROWS}, ROWS.clip(0, 1)),
        (
            "hard_swish",
            {"threshold": 2.0, "scale": 4.0, "offset": 1.0},
            {"X": ROWS},
            ROWS * (ROWS + 1).clip(0, 2) / 4,
        ),
        ("elementwise_add", {"axis": 3}, {"X": IMAGE, "Y": ROWS[0, :, None]}, IMAGE + ROWS[0]),
    ],
)
def test_retired_op(op_type, attrs, inputs, wanted):
    got = result(op_type, attrs, **inputs)
    assert got.shape == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def test_extremes_with_their_indices():
    values, indices = (result("max_with_index", {"dim": -1}, slot, x=ROWS) for slot in ("values", "indices"))
    assert (values.tolist(), indices.tolist()) == (ROWS.max(1).tolist(), ROWS.argmax(1).tolist())


def test_unique_with_counts_keeps_the_order_of_appearance():
    got = [
        result("unique_with_counts", {"dtype": 2}, slot, X=[5, 3, 5, 1]) for slot in ("Out", "Index", "Count")
    ]
    assert [array.tolist() for array in got] == [[5, 3, 1], [0, 1, 0, 2], [2, 1, 1]]


@pytest.mark.parametrize(
    ("op_type", "attrs", "message"),
    [
        ("pad2d", {"mode": "circular"}, "expected 'constant' or"),
        ("rrelu", {"is_test": False}, "training mode"),
        ("uniform_random_inplace", {"diag_num": 2}, "diag_num"),
        ("reduce_sum", {"dim": [4]}, "axis 4 is out of range"),
        ("clip", {"min": 1.0, "max": 0.0}, "above its max"),
    ],
)
def test_a_setting_that_is_not_handled_is_refused(op_type, attrs, message):
    with pytest.raises(ol.OarlockError, match=message):
        result(op_type, attrs, X=IMAGE)
