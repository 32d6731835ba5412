"""Sizes that a model's general graph was not made for."""

import itertools
import shutil

import numpy as np
import pytest
from support import small_models
from support.editing import copy_of
from support.golden import GOLDEN

import oarlock as ol
from oarlock.runtime.loader import Loader

every_engine = pytest.mark.parametrize("engine", ["compiled", "reference"])


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 3


@pytest.fixture
def compiles(monkeypatch):
    """The shapes that have been compiled for."""
    seen, compiled = [], Loader.compiled
    monkeypatch.setattr(
        Loader, "compiled", lambda self, shapes: seen.append(shapes) or compiled(self, shapes)
    )
    return seen


@every_engine
def test_any_free_size_of_one_broadcasts(engine):
    model = ol.load(small_models.addition(), engine=engine)
    for a, b in itertools.product([(3, 5), (1, 5), (3, 1), (1, 1)], repeat=2):
        np.testing.assert_array_equal(model(ramp(*a), ramp(*b))[0], np.maximum(ramp(*a) + ramp(*b), 0))
    assert model(ramp(1, 5), ramp(0, 5))[0].shape == (0, 5)


def test_a_pattern_of_ones_is_compiled_once_and_bad_sizes_never(compiles):
    model = ol.load(small_models.addition(), engine="compiled")
    for size in range(2, 30):
        assert model(ramp(size, size + 1), ramp(1, size + 1))[0].shape == (size, size + 1)
        with pytest.raises(ol.OarlockError):
            model(ramp(size, 1), ramp(size + 1, 2))
    assert compiles == [None, {"x": (-1, -1), "y": (1, -1)}]


def test_a_batch_of_one_compiles_nothing_where_it_is_not_the_cause(compiles):
    def add_head(pir, x, y):
        return pir.op("add", x, pir.op("slice", y, pir.integers(0), pir.integers(-2), axes=[1]))

    model = ol.load(small_models.of(add_head, x=[-1, -1], y=[-1, -1]), engine="compiled")
    np.testing.assert_array_equal(model(ramp(1, 5), ramp(1, 3))[0], ramp(1, 5) + ramp(1, 3)[:, :-2])
    assert compiles == [None]


@every_engine
@pytest.mark.parametrize("other", [(4, 5), (1, 4)])
def test_sizes_that_cannot_be_joined(other, engine):
    model = ol.load(small_models.addition(), engine=engine)
    model(ramp(3, 5), ramp(1, 5))
    with pytest.raises(
        ol.OarlockError, match=r"'x' of shape \[3, 5\], 'y' of shape .*add.* must be equal, but are"
    ):
        model(ramp(3, 5), ramp(*other))


@every_engine
def test_an_image_too_small_for_the_network(engine):
    def network(pir, x, w):
        return pir.op("conv2d", x, w, strides=[1, 1], paddings=[0, 0], dilations=[1, 1], groups=1)

    model = ol.load(small_models.of(network, x=[-1, 1, -1, -1], w=[1, 1, 3, 3]), engine=engine)
    with pytest.raises(
        ol.OarlockError, match=r"'x' of shape \[1, 1, 2, 9\].*height is 2, but must be at least 3"
    ):
        model(ramp(1, 1, 2, 9), ramp(1, 1, 3, 3))
    assert model(ramp(1, 1, 3, 9), ramp(1, 1, 3, 3))[0].shape == (1, 1, 1, 7)


def test_the_working_folder_may_change(tmp_path, monkeypatch):
    copy_of("v331/convnet", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    model = ol.load("model")
    monkeypatch.chdir(GOLDEN)
    with pytest.raises(ol.OarlockError, match="is 0, but must be at least 1"):
        model(ramp(1, 3, 0, 8))


@pytest.mark.parametrize(("change", "message"), [("overwrite", "have changed"), ("remove", "cannot read")])
def test_other_weights_are_never_taken_for_those_that_were_loaded(change, message, tmp_path):
    model = ol.load(copy_of("v331/convnet", tmp_path / "model"))
    weights = tmp_path / "model" / "inference.pdiparams"
    if change == "remove":
        shutil.rmtree(tmp_path / "model")
    else:
        weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ol.OarlockError, match=f"must be at least 1.*must be read again, but .*{message}"):
        model(ramp(1, 3, 0, 8))
    assert model(ramp(1, 3, 8, 8))[0].shape[0] == 1
