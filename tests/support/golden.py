"""The sample files that real Paddle wrote."""

from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).parents[1] / "data" / "golden"


def recorded(path):
    """The inputs by name, and the list of outputs, of an io.npz."""
    with np.load(path) as case:
        inputs = {key.removeprefix("in:"): case[key] for key in case if key.startswith("in:")}
        return inputs, [case[f"out:{index}"] for index in range(len(case) - len(inputs))]


def assert_reproduces(model, path):
    inputs, wanted = recorded(path)
    for got, want in zip(model.run(inputs), wanted, strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5, atol=1e-5, strict=True)
