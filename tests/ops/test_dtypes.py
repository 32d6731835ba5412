"""Compiled ops agree with their references in the dtypes, and on the values, that Paddle's CPU kernels lack."""

import ml_dtypes
import numpy as np
import pytest

import oarlock as ol
from oarlock.core.errors import ShapeError
from oarlock.core.place import Place
from oarlock.graph.graph import Graph, Port
from oarlock.graph.types import TensorType
from oarlock.ops import activation, arithmetic, logic
from oarlock.ops.builder import Builder
from oarlock.ops.indexing import Pad
from oarlock.ops.reduction import ArgExtreme, Reduce, Scan
from oarlock.ops.sorting import Sort
from oarlock.ops.unary import FUNCTIONS, Unary
from oarlock.runtime.engine import HostEngine, Options
from oarlock.runtime.loader import compile_graph

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
OF_ONE = [
    *map(Unary, FUNCTIONS),
    activation.Relu(),
    activation.Clip(-1.0, 2.0),
    activation.HardSigmoid(0.2, 0.5),
    activation.HardSwish(),
    activation.Sigmoid(),
    activation.Swish(),
    activation.Gelu(),
    activation.Gelu(approximate=True),
    logic.Bitwise("invert"),
    arithmetic.Cast(np.dtype(bool)),
    arithmetic.Cast(np.dtype(np.float64)),
    Pad(((1, 0), (2, -1)), value=3),
    *(Reduce(kind, (axis,)) for kind in ("max", "min") for axis in (0, 1)),
    *(ArgExtreme(kind, axis) for kind in ("max", "min") for axis in (0, 1)),
    *(Scan(kind, 1) for kind in ("max", "min", "logsumexp")),
    *(Sort(5, descending) for descending in (False, True)),
]
OF_TWO = [
    arithmetic.Add(),
    arithmetic.Subtract(),
    arithmetic.Multiply(),
    arithmetic.Divide(),
    arithmetic.FloorDivide(),
    arithmetic.Remainder(),
    arithmetic.Maximum(),
    arithmetic.Minimum(),
    arithmetic.Power(),
    arithmetic.Atan2(),
    activation.LeakyRelu(),
    *map(logic.Compare, ("eq", "ne", "lt", "ge")),
    *map(logic.Bitwise, ("and_", "or_", "xor")),
    *map(logic.Shift, (False, True)),
]


def awkward(dtype):
    """A square and a row which, when they broadcast, pair each of these values with each."""
    if dtype.name in TOLERANCES:
        values = [0, -0.0, 0.125, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 7, -20, 100, -100, np.inf, -np.inf, np.nan]
    else:
        ends = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = [0, 1, -1, 2, -2, 3, -3, 7, 8, -9, 15, 31, 32, 63, 64, *ends]
    row = np.array(values).astype(dtype)
    return np.stack([np.roll(row, shift) for shift in range(len(row))]), row


def finished(b, inputs, results):
    ports = [[Port(f"v{i}", value.type, 0) for i, value in enumerate(values)] for values in (inputs, results)]
    return Graph(b.finish(results), *ports)


def compiled(graph):
    return compile_graph(graph, Options(Place("cpu"), 1, "float32", "compiled"))


def graph_of(x, y):
    """Every op that takes the dtype, and the op of each output."""
    b, ops, results = Builder(), [], []
    inputs = [b.parameter(TensorType.of(array)) for array in (x, y)]
    for op in (*OF_ONE, *OF_TWO):
        try:
            outputs = b.add_many(op, *inputs[: 1 + (op in OF_TWO)])
        except ShapeError:
            continue
        ops += [op] * len(outputs)
        results += outputs
    return finished(b, inputs, results), ops


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "int64",
        "bool",
        *(
            pytest.param(dtype, marks=pytest.mark.slow)
            for dtype in ("float64", "float16", ml_dtypes.bfloat16, "int32", "int16", "int8", "uint8")
        ),
    ],
)
def test_engines_agree(dtype):
    dtype = np.dtype(dtype)
    arrays = awkward(dtype)
    graph, ops = graph_of(*arrays)
    wanted = HostEngine(graph).run([ol.tensor(array) for array in arrays])
    engine = compiled(graph)
    differences = []
    for op, got, want in zip(ops, engine.run([ol.tensor(array) for array in arrays]), wanted, strict=True):
        got, want, tolerance = got.numpy(), want.numpy(), TOLERANCES.get(dtype.name)
        if tolerance:
            same = np.isclose(got.astype(float), want.astype(float), tolerance, tolerance, equal_nan=True)
        else:
            same = got == want
        if not same.all():
            differences.append(f"{op}: {got[~same][:4]} for {want[~same][:4]} at {np.argwhere(~same)[0]}")
    assert not differences, "\n".join(differences)


def test_logarithms_are_accurate_for_every_magnitude():
    x = np.arange(0, 2**32, 9973, dtype=np.int64).astype(np.uint32).view(np.float32)
    x = x[~(abs(x) < np.finfo(np.float32).tiny)]  # kernels take denormals for zero
    b = Builder()
    given = b.parameter(TensorType.of(x))
    results = [b.add(Unary(name), given) for name in ("log", "log1p")]
    got = compiled(finished(b, [given], results)).run([ol.tensor(x)])
    with np.errstate(all="ignore"):
        for result, function in zip(got, (np.log, np.log1p), strict=True):
            np.testing.assert_allclose(result.numpy(), function(x.astype(np.float64)), rtol=4e-7)
