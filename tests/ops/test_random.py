"""Random ops draw from Paddle's distributions, and afresh in each run."""

import numpy as np
import pytest
from support.oracle import ENGINES, Case, export, op, paddle, run

import oarlock as ol

COUNT = 20_000
WEIGHTS = np.float32([0.5, 0, 3, 1.5])
DRAWS = {
    "uniform": lambda x: paddle.uniform([COUNT], min=2, max=5),
    "normal": lambda x: paddle.normal(1.0, 3.0, [COUNT]),
    "integers": lambda x: paddle.randint(-2, 3, [COUNT]),
    "order": lambda x: paddle.randperm(COUNT)[: COUNT // 2],
    "bernoulli": lambda x: paddle.bernoulli(x / 4),
    "exponential": lambda x: x.clone().exponential_(2.0),
    "with replacement": lambda x: paddle.multinomial(x, 3, replacement=True),
    "without replacement": lambda x: paddle.multinomial(x, 2),
    "gumbel": lambda x: paddle.nn.functional.gumbel_softmax(x, 2.0),
    "hard gumbel": lambda x: paddle.nn.functional.gumbel_softmax(x, hard=True),
}
LEGACY_DRAWS = {
    "uniform in place": lambda x: op("uniform_random_inplace", X=x, min=1.0, max=2.0),
    "normal in place": lambda x: op("gaussian_inplace", "out", x=x, mean=3.0, std=2.0),
    "for a batch": lambda x: op("uniform_random_batch_size_like", Input=x, shape=[1, 2], min=3.0, max=4.0),
    "truncated": lambda x: op("truncated_gaussian_random", shape=[COUNT], mean=1.0, std=2.0, a=-1.0, b=2.0),
}


def distance(ours, paddles):
    """The largest gap between the two samples' distribution functions."""
    points = np.concatenate([ours, paddles])
    below = [np.searchsorted(np.sort(sample), points, "right") / len(sample) for sample in (ours, paddles)]
    return abs(below[0] - below[1]).max()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("format", ["pir", "legacy"])
def test_distributions_are_paddles(format, engine, tmp_path):
    draws = DRAWS | LEGACY_DRAWS if format == "legacy" else DRAWS
    case = Case("draws", [np.tile(WEIGHTS, (COUNT, 1))], lambda x: [draw(x) for draw in draws.values()])
    exported = export([case], format, tmp_path)
    for name, (got, _), (want, _) in zip(draws, run(exported, engine), exported.wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        for ours, paddles in zip(got.reshape(len(got), -1).T, want.reshape(len(got), -1).T, strict=True):
            assert distance(ours, paddles) < 0.05, name  # by chance, once in 10**10 runs


@pytest.mark.parametrize("engine", ENGINES)
def test_only_a_seed_makes_draws_repeat(engine, tmp_path):
    case = Case("draws", [WEIGHTS], lambda x: [x + paddle.uniform([4], seed=seed) for seed in (0, 0, 7)])
    model = ol.load(export([case], "pir", tmp_path).prefix, engine=engine)
    first, second = ([output.numpy().tolist() for output in model(WEIGHTS)] for _ in range(2))
    assert first[0] != first[1]
    assert first[0] != second[0]
    assert first[2] == second[2]
