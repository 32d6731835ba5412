"""What callers feed to a model: the right answer, or one short error that names the input."""

import gc

import numpy as np
import pytest
from support import small_models
from support.compiled import fenced
from support.golden import GOLDEN, recorded

import oarlock as ol
from oarlock import demo

IMAGE = np.random.default_rng(0).uniform(-1, 1, (2, 3, 32, 40)).astype(np.float32)
TABLE = np.arange(20, dtype=np.float32).reshape(5, 4)


@pytest.fixture(scope="module", params=["compiled", "reference"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def reader(engine):
    return ol.load(demo.MODEL, engine=engine)


@pytest.fixture(scope="module")
def lookup(engine):
    return ol.load(small_models.lookup(), engine=engine)


def unaligned(array):
    result = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


SPELLINGS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=3)[..., ::2],
    "reversed": lambda x: x[..., ::-1].copy()[..., ::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "at the end of its memory": fenced,
    "big-endian": lambda x: x.astype(">f4"),
    "float64": lambda x: x.astype(np.float64),
    "lists": np.ndarray.tolist,
    "tensor": ol.tensor,
    "capsule": lambda x: x.__dlpack__(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_of_an_array_gives_the_same_bits(reader, spelling):
    np.testing.assert_array_equal(reader(SPELLINGS[spelling](IMAGE))[0], reader(IMAGE)[0], strict=True)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "uint64"])
def test_ids_of_any_width(lookup, dtype):
    np.testing.assert_array_equal(lookup(np.array([4, 0], dtype), TABLE)[0], TABLE[[4, 0]])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"X": IMAGE}, "no input 'X'; it takes 'x'. Did you mean 'x'?"),
        ({}, "No value was given for 'x'"),
        ([IMAGE, IMAGE], "takes 1 input(s), 'x', but got 2"),
        (IMAGE, "Expected a dict or a list with the inputs 'x'"),
        (
            [IMAGE[0]],
            "'x' has shape [3, 32, 40], but the model expects [-1, 3, 32, -1] (rank 3 instead of 4)",
        ),
        ([IMAGE[:, :1]], "'x' has shape [2, 1, 32, 40], but the model expects [-1, 3, 32, -1]"),
        ([IMAGE.astype(np.uint8)], "'x' is uint8, but the model expects float32. Pixels must be scaled"),
        ([IMAGE > 0], "'x' is bool, but the model expects float32"),
        ([IMAGE.astype(np.complex64)], "'x' is complex64, but the model expects float32"),
        ([IMAGE.astype(object)], "Input 'x'"),
        (["photo.png"], "Input 'x': Expected a tensor or an array of numbers"),
        ([None], "Input 'x': Expected a tensor or an array of numbers"),
        ([[[1.0], [1.0, 2.0]]], "Input 'x': This list is not an array"),
        ([IMAGE[..., :0]], "cannot run on 'x' of shape [2, 3, 32, 0]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_input_is_named_with_what_was_found_and_expected(reader, feeds, message):
    with pytest.raises(ol.OarlockError) as caught:
        reader.run(feeds)
    assert message in str(caught.value)
    assert len(str(caught.value)) < 300
    assert reader(IMAGE)[0].shape == (2, 10, 16)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (np.array([1.0]), "Ids must be integers"),
        ([1.5], "Ids must be integers"),
        (np.array([1 << 63], np.uint64), "cannot hold its values"),
        ([0, 5], "Index 5 is out of range"),
        ([-1], "Index -1 is out of range"),
        ([1 << 62], "out of range"),
        ([0] * 100_000 + [7], "Index 7 is out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_ids(lookup, ids, message):
    with pytest.raises(ol.OarlockError, match=message):
        lookup(ids, TABLE)
    np.testing.assert_array_equal(lookup([3], TABLE)[0], TABLE[[3]])


def test_an_empty_table_is_not_read(lookup):
    with pytest.raises(ol.OarlockError, match="indexed is 0"):
        lookup([0], TABLE[:0])
    assert lookup([], TABLE[:0])[0].shape == (0, 4)


@pytest.mark.parametrize("name", ["convnet", "lstm", "transformer"])
def test_a_batch_of_none_gives_empty_outputs(name, engine):
    model = ol.load(GOLDEN / "models" / "v331" / name, engine=engine)
    inputs, wanted = recorded(GOLDEN / "models" / "v331" / name / "io.npz")
    outputs = model.run({name: array[:0] for name, array in inputs.items()})
    assert outputs[0].shape == (0, *wanted[0].shape[1:])
    assert not any(output.size for output in outputs)


def test_nan_stays_nan_and_stays_in_its_sample(reader):
    spoilt = IMAGE.copy()
    spoilt[0, 1, 16, 20] = np.nan
    got = reader(spoilt)[0].numpy()
    assert np.isnan(got[0, 5]).all()
    np.testing.assert_array_equal(got[1], reader(IMAGE)[0].numpy()[1])


def test_inputs_are_left_as_they_were(reader):
    given = IMAGE.copy()
    reader(given)
    assert given.flags.writeable
    np.testing.assert_array_equal(given, IMAGE)


def test_outputs_outlive_later_runs_and_the_model(engine):
    model = ol.load(demo.MODEL, engine=engine)
    first = np.asarray(model(IMAGE)[0])
    wanted = first.copy()
    model(-IMAGE)
    del model
    gc.collect()
    np.testing.assert_array_equal(first, wanted)


@pytest.mark.parametrize("step", ["assign", "transpose"])
def test_an_output_is_never_a_view_of_an_input(step, engine):
    attributes = {"perm": [1, 0]} if step == "transpose" else {}
    model = ol.load(small_models.of(lambda pir, x: pir.op(step, x, **attributes), x=[-1, 1]), engine=engine)
    given = np.ones((3, 1), np.float32)
    model(given)[0].numpy()[...] = 7
    assert (given == 1).all()
