"""Cases where optimising has changed the answer, in other runtimes or in this one."""

import numpy as np
import paddle.nn.functional as F
import pytest
from support.oracle import Case, dynamic, floats, table, weight

import oarlock as ol
from oarlock import demo


def with_two_norms(x, filters, *statistics):
    return [
        F.relu(F.batch_norm(F.conv2d(x, filters, padding=1), *statistics[first : first + 4]))
        for first in (0, 4)
    ]


def with_two_scales(x, filters, first, second):
    before = [F.conv2d(x, filters * scale.reshape([-1, 1, 1, 1])) for scale in (first, second)]
    after = [F.conv2d(x, filters) * scale.reshape([-1, 1, 1]) for scale in (first, second)]
    return [*before, *after, F.conv2d(x, filters), F.relu(filters)]


IMAGE, FILTERS = dynamic(floats(2, 4, 6, 7), 0, 2, 3), weight(floats(5, 4, 3, 3))
VECTORS = [weight(floats(5, low=0.5, seed=seed)) for seed in range(8)]

test_a_shared_filter_is_never_rewritten = table(
    Case("two norms", [IMAGE, FILTERS, *VECTORS], with_two_norms, tolerance=1e-4),
    Case("two scales", [IMAGE, FILTERS, *VECTORS[:2]], with_two_scales, tolerance=1e-4),
)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("batch", [3, 13])
def test_a_repeated_sample_gives_equal_rows(batch, threads):
    sample, model = (
        floats(1, 3, 32, 52, low=-1, high=1),
        ol.load(demo.MODEL, threads=threads, engine="compiled"),
    )
    alone, repeated = model(sample)[0].numpy(), model(sample.repeat(batch, 0))[0].numpy()
    np.testing.assert_array_equal(repeated, alone.repeat(batch, 0))
    np.testing.assert_allclose(alone, ol.load(demo.MODEL, engine="reference")(sample)[0], atol=1e-5)
