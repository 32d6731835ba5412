"""Data that an op cannot take is an error that names it, and the model goes on working."""

import numpy as np
import pytest
from support.oracle import ENGINES, Case, dynamic, export, floats, paddle

import oarlock as ol

X = floats(3, 3)
GOOD = np.array([0, 2, 1])
BY_INDEX = {
    "gather": paddle.gather,
    "gather_nd": lambda x, i: paddle.gather_nd(x, paddle.stack([i, i], 1)),
    "take_along_axis": lambda x, i: paddle.take_along_axis(x, i[:, None], 1),
    "index_sample": lambda x, i: paddle.index_sample(x, i[:, None]),
    "one_hot": lambda x, i: paddle.nn.functional.one_hot(i, 3) * x,
    "scatter": lambda x, i: paddle.scatter(x, i, x),
    "index_put": lambda x, i: paddle.index_put(x, (i * 0, i), x[0]),
    "cross_entropy": paddle.nn.functional.cross_entropy,
}


def loaded(function, inputs, folder, engine):
    exported = export([Case("", inputs, function)], "pir", folder)
    return ol.load(exported.prefix, engine=engine), exported.wanted[0][0]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", BY_INDEX)
def test_an_index_out_of_range(name, engine, tmp_path):
    model, wanted = loaded(BY_INDEX[name], [X, GOOD], tmp_path, engine)
    for bad in (3, -4, 2**40, -(2**63)):
        with pytest.raises(ol.OarlockError, match=f"Index {bad} is out of range"):
            model(X, np.array([0, bad, 1]))
    np.testing.assert_allclose(model(X, GOOD)[0], wanted, rtol=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda x: paddle.topk(x, 3)[0], X, X[:, :2], "elements to choose from"),
        (lambda x: paddle.argmax(x, 1), X, X[:, :0], "number of elements"),
        (lambda x: paddle.gather(x, paddle.to_tensor([0])), X, X[:0], "axis that is indexed"),
        (lambda x: paddle.arange(0, 5, x[0]), GOOD + 1, GOOD, "step"),
        (lambda x: paddle.arange(x[0]), GOOD + 1, GOOD + 2**50, "limit"),
        (lambda x: paddle.repeat_interleave(x, x), GOOD, -GOOD, "number of repeats is -2"),
        (lambda x: paddle.repeat_interleave(x, x), GOOD, GOOD + 2**62, "limit"),
        (paddle.bincount, GOOD, GOOD - 1, "Index -1 is out of range"),
        (paddle.bincount, GOOD, GOOD + 2**50, "limit"),
        (paddle.inverse, X, X * 0, "singular"),
        (lambda x: paddle.nn.functional.pad(x[None], [2, 2], "reflect"), X, X[:, :2], "mode reflect"),
    ],
)
def test_data_that_does_not_fit(function, good, bad, message, engine, tmp_path):
    model, wanted = loaded(function, [dynamic(good)], tmp_path, engine)
    with pytest.raises(ol.OarlockError, match=message):
        model(bad)
    np.testing.assert_allclose(model(good)[0], wanted, rtol=1e-5)
