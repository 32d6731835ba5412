"""Ops on ragged batches, against live Paddle and, for those that it has dropped, a recording of Paddle 2.6."""

from pathlib import Path

import numpy as np
import pytest
from support.oracle import ENGINES, Case, dynamic, export, floats, integers, op, paddle, ragged, table, weight

import oarlock as ol

RECORDED = Path(__file__).parents[1] / "data" / "dropped_ops"
OFFSETS = [0, 1, 1, 8, 11]
ROWS, NESTED = ragged(floats(11, 3), OFFSETS), ragged(floats(11, 2, 3), [0, 3, 4], OFFSETS)


def legacy(name, op_type, tensors, **settings):
    def build(*variables):
        return op(op_type, **dict(zip(tensors, variables, strict=True)), **settings)

    return Case(name, list(tensors.values()), legacy=build)


def pooled_after_reset(x, offsets):
    return op("sequence_pool", X=op("lod_reset", X=x, Y=offsets), pooltype="SUM")


test_sequences = table(
    *(
        legacy(f"pool {kind}", "sequence_pool", {"X": ROWS}, pooltype=kind, pad_value=7.0)
        for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")
    ),
    legacy("pool the inner level", "sequence_pool", {"X": NESTED}, pooltype="AVERAGE"),
    legacy("softmax", "sequence_softmax", {"X": ragged(floats(11, 1) * 9, OFFSETS)}),
    legacy(
        "conv", "sequence_conv", {"X": ROWS, "Filter": weight(floats(9, 4))}, contextLength=3, contextStart=-1
    ),
    legacy(
        "conv ahead", "sequence_conv", {"X": ROWS, "Filter": floats(6, 4)}, contextLength=2, contextStart=1
    ),
    legacy("row conv", "row_conv", {"X": ROWS, "Filter": floats(3, 3)}),
    legacy("row conv, padded", "row_conv", {"X": floats(2, 5, 3), "Filter": floats(2, 3)}),
    legacy("expand rows", "sequence_expand", {"X": dynamic(floats(4, 2), 0), "Y": ROWS}),
    legacy(
        "expand sequences",
        "sequence_expand",
        {"X": ragged(floats(5, 2), [0, 2, 5]), "Y": NESTED},
        ref_level=0,
    ),
    legacy("reset to an attribute", "lod_reset", {"X": ROWS}, target_lod=[0, 5, 11]),
    legacy("reset to another's", "lod_reset", {"X": dynamic(floats(11), 0), "Y": NESTED}),
    Case("reset to a tensor", [ROWS, np.array([0, 4, 11], "int32")], legacy=pooled_after_reset),
    Case("mask", [dynamic(integers(2, 3))], paddle.nn.functional.sequence_mask),
    Case("mask of a width", [integers(5)], lambda x: paddle.nn.functional.sequence_mask(x, 6, "float32")),
)


@pytest.fixture(scope="module", params=ENGINES)
def recorded_model(request):
    return ol.load(RECORDED, engine=request.param)


@pytest.fixture
def feeds(recorded_model):
    with np.load(RECORDED / "io.npz") as saved:
        names = [port.name for port in recorded_model.inputs]
        return {name: ol.tensor(saved[f"in:{name}"], lod=saved[f"in:{name}:lod"].tolist()) for name in names}


def test_ops_that_paddle_has_dropped(recorded_model, feeds):
    with np.load(RECORDED / "io.npz") as saved:
        names = [key for key in saved if key.startswith("out:") and not key.endswith(":lod")]
        for name, output in zip(names, recorded_model.run(feeds), strict=True):
            assert (output.shape, output.dtype) == (saved[name].shape, saved[name].dtype), name
            np.testing.assert_allclose(output.numpy(), saved[name], rtol=1e-5, atol=1e-5, err_msg=name)
            assert output.lod == saved[f"{name}:lod"].tolist(), name


@pytest.mark.parametrize("lengths", [[2, 1, 5], [2, -1, 3], [2, 1, 1 << 40]])
def test_a_length_that_does_not_fit_is_refused(recorded_model, feeds, lengths):
    with pytest.raises(ol.OarlockError, match="length of a sequence"):
        recorded_model.run(feeds | {"lengths": np.array(lengths)})


@pytest.fixture(scope="module", params=ENGINES)
def bag_of_words(request, tmp_path_factory):
    def build(ids, table, offsets):
        return pooled_after_reset(op("lookup_table", W=table, Ids=ids), offsets)

    inputs = [dynamic(integers(4, 1), 0), weight(floats(10, 3)), dynamic(np.array([0, 4], "int32"))]
    exported = export([Case("", inputs, legacy=build)], "legacy", tmp_path_factory.mktemp("model"))
    return ol.load(exported.prefix, engine=request.param)


@pytest.mark.parametrize(
    "offsets", [[0, 3], [0, 5], [1, 4], [0, 3, 2, 4], [0, -1, 4], [0, 1 << 30, 4], [4], []]
)
def test_offsets_must_rise_from_zero_to_the_last_row(bag_of_words, offsets):
    with pytest.raises(ol.OarlockError, match=r"sequence|offsets"):
        bag_of_words(integers(4, 1), np.array(offsets, "int32"))


@pytest.mark.parametrize("bad", [-1, 10, 1 << 40])
def test_an_id_outside_the_table_is_refused(bag_of_words, bad):
    with pytest.raises(ol.OarlockError, match=f"{bad}"):
        bag_of_words(np.array([[1], [bad]]), np.array([0, 2], "int32"))


def test_a_batch_of_empty_sequences(bag_of_words):
    (pooled,) = bag_of_words(integers(0, 1), np.array([0, 0, 0], "int32"))
    np.testing.assert_array_equal(pooled.numpy(), np.zeros((2, 3)))
