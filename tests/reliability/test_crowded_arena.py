import random
from itertools import combinations

import pytest

from oarlock.passes.arena import Lifetime, stacking


def crowd(count, rng):
    firsts = [rng.randrange(count) for _ in range(count)]
    return [Lifetime(rng.randrange(1000), first, first + rng.choice((0, 3, count))) for first in firsts]


@pytest.mark.parametrize("count", [30, 400])
def test_buffers_that_are_alive_together_never_overlap(count):
    rng = random.Random(count)
    buffers, sizes, spans = crowd(count, rng), [rng.randrange(1, 5000) for _ in range(count)], {}
    for index, below in stacking(buffers):
        start = max((spans[other][1] for other in below), default=0)
        spans[index] = start, start + sizes[index]
    for (i, a), (j, b) in combinations(enumerate(buffers), 2):
        assert (
            a.last < b.first or b.last < a.first or spans[i][1] <= spans[j][0] or spans[j][1] <= spans[i][0]
        )


def test_the_plan_grows_linearly_however_many_are_alive():
    assert sum(len(below) for _, below in stacking(crowd(3000, random.Random(0)))) < 100 * 3000
