"""Random formulas under random schedules equal NumPy. All values are small integers, so equal means equal."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from support.compiled import build, result_of

from oarlock import OarlockError, te

TILE = 8
SIZES = range(2 * TILE + 2)
DTYPES = ["float32", "float32", "int32", "float64", "int64"]


class OnExpressions:
    maximum, minimum, select, cast = te.maximum, te.minimum, te.select, te.cast

    def read(tensor, i, j):
        return tensor[i, j]

    def fold(name, term, extent, most):
        k = te.reduce_axis(extent)
        return getattr(te, name)(term(k), k)


class OnArrays:
    maximum, minimum, select, cast = np.maximum, np.minimum, np.where, np.asarray

    def read(array, i, j):
        """An index that is out of range is under a select that does not choose it."""
        return array[np.clip(i, 0, array.shape[0] - 1), np.clip(j, 0, array.shape[1] - 1)]

    def fold(name, term, extent, most):
        combine, total = {"sum": np.add, "max": np.maximum}[name], term(0)
        for k in range(1, most):
            total = np.where(k < extent, combine(total, term(k)), total)
        return total


# x: the algebra; t: an earlier tensor; w: a square matrix; n, m: the shape; i, j: the indices.
TERMS = [
    lambda x, t, w, n, m, i, j: x.read(t, i, j),
    lambda x, t, w, n, m, i, j: x.read(t, n - 1 - i, m - 1 - j),
    lambda x, t, w, n, m, i, j: x.read(t, i, j // 2) + x.read(w, j, 0),
    lambda x, t, w, n, m, i, j: x.read(t, i, 0) + x.cast(i - 2 * j, t.dtype),
    lambda x, t, w, n, m, i, j: x.select(j > 0, x.read(t, i, j - 1), 5),
    lambda x, t, w, n, m, i, j: x.select(i + 1 < n, x.read(t, i + 1, j), x.read(t, i, j)),
    lambda x, t, w, n, m, i, j: x.read(t, x.maximum(i - 1, 0), j),
    lambda x, t, w, n, m, i, j: x.fold("sum", lambda k: x.read(t, i, k) * x.read(w, k, j), m, m),
    lambda x, t, w, n, m, i, j: x.fold("sum", lambda k: x.read(t, i, k) * x.read(w, j, k), m, m),
    lambda x, t, w, n, m, i, j: x.fold("max", lambda k: x.read(t, i, k) - x.read(w, k, j), m, m),
    lambda x, t, w, n, m, i, j: x.fold("max", lambda k: x.read(t, k, j), n, n),
    lambda x, t, w, n, m, i, j: x.fold("sum", lambda k: x.read(t, i, k), j + 1, m),
    lambda x, t, w, n, m, i, j: x.fold(
        "sum", lambda k: x.fold("sum", lambda r: x.select(i >= r, x.read(t, i - r, k), 0), 2, 2), m, m
    ),
]
COMBINATIONS = [
    lambda x, a, b: a,
    lambda x, a, b: a,
    lambda x, a, b: a + b,
    lambda x, a, b: abs(a) - b,
    lambda x, a, b: x.maximum(a, b),
    lambda x, a, b: x.select((a < b) | (b == 1), a, -b),
]


def random_formula(random, count):
    combine = random.choice(COMBINATIONS)
    (first, one), (second, other) = (
        (random.choice(TERMS), count - 1),
        (random.choice(TERMS), random.randrange(count)),
    )
    return lambda x, tensors, *rest: combine(
        x, first(x, tensors[one], *rest), second(x, tensors[other], *rest)
    )


def reshape_loops(random, stage):
    for _ in range(random.randrange(5)):
        loops, factor = list(stage.loops), random.choice([1, 2, 3, 4, TILE])
        at, tail = random.randrange(len(loops)), random.choice(["guard", "peel", "peel", "exact"])
        step = random.choice(["split", "split", "tile", "fuse", "reorder", "reorder"])
        with suppress(OarlockError):
            if step == "split":
                stage.split(at, factor, tail)
            elif step == "tile":
                stage.tile(at, random.choice(loops), factor, random.choice([2, TILE]), tail)
            elif step == "fuse":
                stage.fuse(*loops[at : at + 2])
            else:
                stage.reorder(random.sample(loops, len(loops)))
    for mark in (stage.vectorize, stage.unroll, stage.parallel, lambda loop: stage.bind(loop, "threadIdx.x")):
        small = [loop for loop in stage.loops if mark != stage.unroll or loop.extent in (1, 2, 3, 4)]
        if small and random.random() < 0.6:
            with suppress(OarlockError):
                mark(random.choice([*small, small[-1]]))


def random_schedule(random, tensors):
    stages = te.create_stages(tensors[-1])
    for tensor in list(stages):
        if random.random() < 0.15:
            stages[tensor].cache_write() if tensor.body is not None else stages[tensor].cache_read()
    computed = [stage for stage in stages.values() if stage.body is not None]
    for stage in computed:
        reshape_loops(random, stage)
    for stage in computed:
        readers, choice = stages.readers(stage), random.random()
        if readers and choice < 0.2:
            stage.compute_inline()
        elif readers and choice < 0.8:
            host = random.choice(readers)
            host = host.attachment[0] if host.attachment and random.random() < 0.3 else host
            stage.compute_at(host, random.choice(host.loops))
    return stages


def check_random_program(random):
    dtype, is_static = random.choice(DTYPES), random.random() < 0.4
    n, m = (random.choice(SIZES), random.choice(SIZES)) if is_static else (te.var("n"), te.var("m"))
    formulas = [random_formula(random, count + 1) for count in range(random.randint(1, 3))]
    tensors, w = [te.placeholder((n, m), dtype, "A")], te.placeholder((m, m), dtype, "W")
    for name, formula in zip("BCD", formulas, strict=False):
        tensors.append(te.compute((n, m), lambda i, j: formula(OnExpressions, tensors, w, n, m, i, j), name))  # noqa: B023
    stages = random_schedule(random, tensors)
    target = (
        te.Target(te.Target.host().arch) if random.random() < 0.5 else None
    )  # narrow vectors have more tails
    try:
        kernel = build(
            stages, [tensors[0], w, tensors[-1]], target=target, check_bounds=random.random() < 0.25
        )
    except OarlockError as error:
        if not str(error).startswith("Cannot schedule"):
            raise
        return False
    numbers = np.random.default_rng(0)
    for rows, columns in (
        [(n, m)] if is_static else [*zip(SIZES, SIZES[::-1], strict=True), (8, 8), (16, 16), (17, 17)]
    ):
        arrays = [numbers.integers(-3, 4, (rows, columns)).astype(dtype)]
        matrix = numbers.integers(-1, 2, (columns, columns)).astype(dtype)
        for formula in formulas if rows * columns else ():
            values = formula(OnArrays, arrays, matrix, rows, columns, *np.indices((rows, columns)))
            arrays.append(np.broadcast_to(values, (rows, columns)))
        actual = result_of(kernel, (rows, columns), dtype, arrays[0], matrix)
        np.testing.assert_array_equal(actual, arrays[-1], f"at {rows} x {columns}:\n{kernel._function}")
    return True


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_random_programs(random):
    if not check_random_program(random):
        reject()


@pytest.mark.slow
@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_many_random_programs(random):
    if not check_random_program(random):
        reject()
