"""A schedule gives the same result on a GPU as when its bound loops run as plain loops on the CPU."""

import random
from contextlib import suppress
from functools import reduce

import numpy as np
import pytest
from compiler.test_random_schedules import Program, reshape_loops

import oarlock as ol
from oarlock import te
from oarlock.core.dtypes import as_dtype

AXES = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"]


def module_of(stages, arguments, **options):
    module = te.Module("test")
    module.add_function(te.lower("kernel", stages, arguments, **options))
    return module


def on_gpu(kernel, *arrays):
    tensors = [ol.tensor(array, "cuda:0") for array in arrays]
    kernel(*tensors)
    return tensors[-1].numpy()


def tiled_matmul():
    n, m, depth = te.var("n"), te.var("m"), te.var("depth")
    A, B, k = (
        te.placeholder((n, depth), name="A"),
        te.placeholder((depth, m), name="B"),
        te.reduce_axis(depth),
    )
    C = te.compute((n, m), lambda i, j: te.sum(A[i, k] * B[k, j], k), name="C")
    stages = te.create_stages([C])
    for loop, axis in zip(
        stages[C].tile(0, 1, 8, 16), ["blockIdx.y", "blockIdx.x", *AXES[4:2:-1]], strict=True
    ):
        stages[C].bind(loop, axis)
    step, _ = stages[C].split(k, 8)
    for factor in (A, B):
        staged = stages[stages[factor].cache_read("shared")]
        staged.compute_at(C, step)
        staged.bind(0, "threadIdx.y")
        staged.bind(1, "threadIdx.x")
    return module_of(stages, [A, B, C])


def test_the_source_has_shared_memory_and_barriers():
    source = tiled_matmul().cuda_source()
    assert "float A_shared[64]" in source and "float B_shared[128]" in source and "__syncthreads()" in source


def test_a_matmul_through_shared_memory(gpu):
    kernel, plain = (tiled_matmul().build(place=place).kernel for place in (gpu, "cpu"))
    for n, m, depth in [(8, 16, 8), (21, 35, 19), (1, 1, 1), (3, 2, 0), (0, 4, 4)]:
        a, b = (np.random.default_rng(0).integers(-4, 5, s).astype("f") for s in [(n, depth), (depth, m)])
        plain(a, b, c := np.full((n, m), 77, "f"))
        assert np.array_equal(c, a @ b) and np.array_equal(on_gpu(kernel, a, b, c + 1), c)


def test_arguments_and_indices_are_checked(gpu):
    n = te.var("n")
    table, ids = te.placeholder((4,), name="threadIdx"), te.placeholder((n,), "int64", name="and")
    out = te.compute((n,), lambda i: te.exp(table[ids[i]]), name="out")
    stages = te.create_stages([out])
    stages[out].bind(0, "threadIdx.x")
    kernel = module_of(stages, [table, ids, out], check_bounds=True).build(place=gpu).kernel
    values, many = np.arange(4, dtype="f"), np.arange(3000) % 4
    with pytest.raises(ol.OarlockError, match="Index 4 is out of range for axis 0 of 'threadIdx'"):
        on_gpu(kernel, values, many + 1, np.empty(3000, "f"))
    np.testing.assert_allclose(on_gpu(kernel, values, many, np.empty(3000, "f")), np.exp(many), rtol=1e-6)
    with pytest.raises(ol.OarlockError, match="is on cpu, but must be on cuda:0"):
        kernel(values, many, np.empty(3000, "f"))
    with pytest.raises(ol.OarlockError, match="must have the shape"):
        on_gpu(kernel, values, many, np.empty(5, "f"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_every_function_of_a_number_agrees_with_the_cpu(gpu, dtype):
    unary = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor isnan log log1p log2 log10
        round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
    values = np.array([-np.inf, -2.5, -0.75, 0, 0.5, 1, 3.25, np.inf, np.nan]).astype(as_dtype(dtype))
    x = te.placeholder(values.shape, dtype)

    def element(row, i):
        results = [getattr(te, name)(x[i]) for name in unary.split()]
        results += [f(x[i], 1.5) for f in (te.atan2, te.fmod, te.power, te.maximum, te.minimum)]
        return reduce(lambda rest, n: te.select(row == n, results[n], rest), range(len(results)), np.nan)

    y = te.compute((36, values.size), element, dtype=dtype)
    module, wanted = module_of(te.create_stages([y]), [x, y]), np.zeros(y.shape, values.dtype)
    found = on_gpu(module.build(place=gpu).kernel, values, wanted)
    module.build().kernel(values, wanted)
    tolerance = 1e-2 if values.itemsize == 2 else 1e-5
    np.testing.assert_allclose(found.astype("d"), wanted.astype("d"), rtol=tolerance, atol=1e-6)


def test_a_buffer_of_unknown_size_inside_a_loop_is_refused():
    x = te.placeholder((4, te.var("n")), name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] + 1, name="y")
    stages = te.create_stages([y])
    stages[stages[x].cache_read("shared")].compute_at(y, 0)
    with pytest.raises(ol.OarlockError, match="'x_shared' must have a small, fixed size"):
        module_of(stages, [x, y]).cuda_source()


def random_function(seed):
    """With its program, or None if the schedule is refused."""
    rng = random.Random(seed)
    program = Program(rng)
    stages = te.create_stages(program.tensors[-1])
    for tensor in list(stages):
        if rng.random() < 0.5 and stages.readers(stages[tensor]):
            stages[tensor].cache_read(rng.choice(["shared", "shared", "local"]))
    computed = [stage for stage in stages.values() if stage.body is not None]
    for stage in computed:
        reshape_loops(rng, stage)
        for axis in rng.sample(AXES, 4):
            with suppress(ol.OarlockError):
                stage.bind(rng.choice(stage.loops), axis)
    for stage in computed:
        if (readers := stages.readers(stage)) and rng.random() < 0.8:
            stage.compute_at(readers[0], rng.choice(readers[0].loops))
    module = te.Module("test")
    try:
        arguments = [program.tensors[0], program.w, program.tensors[-1]]
        function = te.lower(f"f{seed}", stages, arguments, target=te.Target("generic"))
        module.add_function(function)
        module.cuda_source()
    except ol.OarlockError:
        return None
    return function, program


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 150), marks=pytest.mark.slow)], ids=str)
def test_random_schedules(gpu, seeds):
    module, drawn = te.Module("test"), dict(filter(None, map(random_function, seeds)))
    for function in drawn:
        module.add_function(function)
    assert len(drawn) > len(seeds) // 5 and "__syncthreads" in module.cuda_source()
    built = module.build(place=gpu)
    for function, program in drawn.items():
        for w, arrays in list(program.examples())[::4]:
            found = on_gpu(built[function.name], arrays[0], w, np.full(arrays[0].shape, 77, program.dtype))
            assert np.array_equal(found, arrays[-1]), function
