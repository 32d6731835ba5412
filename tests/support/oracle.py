"""Compares Oarlock with live Paddle, through real exports in both formats, on both engines.

    test_reshape = table(
        Case("flatten", [dynamic(floats(2, 3, 4), 0)], lambda x: paddle.reshape(x, [-1, 12])),
        Case("copy a size", [floats(2, 3)], legacy=lambda x: op("reshape2", X=x, shape=[0, 3, 1])),
    )

The cases of a table are exported as one model, so a table costs one compilation per format. If that model
fails as a whole, each case is exported alone, so that only the guilty ones fail.
"""

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import paddle

FORMATS = ("pir", "legacy")
ENGINES = ("reference", "compiled")


@dataclass
class Input:
    array: np.ndarray
    dynamic_axes: Sequence[int] = ()
    lod: Sequence[Sequence[int]] = ()
    is_weight: bool = False


def floats(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    """Seeded by the arguments: pass `seed` to get another array of the same shape."""
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def integers(*shape, low=0, high=10, dtype="int64", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(dtype)


def dynamic(array, *axes):
    """An input that is declared as -1 along `axes`, or along all of them."""
    return Input(array, axes or range(array.ndim))


def ragged(array, *lod):
    """An input with these levels of offsets, for legacy cases."""
    return Input(array, (0,), lod)


def weight(array):
    """A parameter that is saved with the model."""
    return Input(array, is_weight=True)


@dataclass(eq=False)
class Case:
    """`both` builds the case for either format; `pir` and `legacy` do for one. Each returns a tensor or a list."""

    name: str
    inputs: Sequence[np.ndarray | Input]
    both: Callable | None = None
    pir: Callable | None = field(default=None, kw_only=True)
    legacy: Callable | None = field(default=None, kw_only=True)
    tolerance: float = field(default=1e-5, kw_only=True)

    def builder(self, format):
        return getattr(self, format) or self.both


def op(op_type, outputs="Out", result_dtype=None, **arguments):
    """Append a legacy op by Paddle's own names, for what its Python API can no longer write in that format.

    Arguments that are variables, or lists of them, fill slots; the rest are attributes. `outputs` lists the slots
    to return, as "Out Index" or, for a slot of several, "Out*3". The op's other outputs are made and dropped.
    """
    from paddle.base.framework import OpProtoHolder, Variable

    block = paddle.static.default_main_program().current_block()
    lists = {name: value if isinstance(value, list) else [value] for name, value in arguments.items()}
    proto = OpProtoHolder.instance().get_op_proto(op_type)
    slot_names = {slot.name for slot in proto.inputs}
    inputs = {name: value for name, value in lists.items() if name in slot_names}
    attrs = {name: value for name, value in arguments.items() if name not in slot_names}
    dtype = result_dtype or next(
        (v.dtype for vs in inputs.values() for v in vs if isinstance(v, Variable)), "float32"
    )
    wanted = dict(slot.partition("*")[::2] for slot in outputs.split())
    counts = {slot.name: 1 for slot in proto.outputs if not slot.dispensable}
    counts.update({slot: int(count or 1) for slot, count in wanted.items()})
    made = {slot: [block.create_var(dtype=dtype) for _ in range(count)] for slot, count in counts.items()}
    block.append_op(type=op_type, inputs=inputs, outputs=made, attrs=attrs)
    results = [variable for slot in wanted for variable in made[slot]]
    return results[0] if len(results) == 1 else results


@contextlib.contextmanager
def static_mode(format):
    """Build and run static programs of one format, leaving Paddle as it was."""
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        if paddle.in_dynamic_mode():
            paddle.enable_static()
            stack.callback(paddle.disable_static)
        if format == "legacy":
            stack.enter_context(paddle.pir_utils.OldIrGuard())
        stack.enter_context(paddle.static.scope_guard(paddle.static.Scope()))
        stack.enter_context(paddle.utils.unique_name.guard())
        yield


@dataclass
class Export:
    prefix: Path
    feeds: dict[str, Input]
    wanted: list[tuple[np.ndarray, list]]  # Paddle's outputs with their LoD
    spans: dict[Case, slice]  # which outputs are whose


def export(cases, format, folder):
    """Save the cases as one model in `folder`, and have Paddle run what it saved."""
    prefix, feeds, variables, outputs, spans = Path(folder) / "inference", {}, [], [], {}
    with static_mode(format):
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            for case in cases:
                arguments = []
                for given in case.inputs:
                    given = given if isinstance(given, Input) else Input(np.asarray(given))
                    name = f"x{len(feeds)}"
                    arguments.append(_declare(name, given))
                    if not given.is_weight:
                        feeds[name] = given
                        variables.append(arguments[-1])
                results = case.builder(format)(*arguments)
                results = list(results) if isinstance(results, list | tuple) else [results]
                spans[case] = slice(len(outputs), len(outputs) + len(results))
                outputs += results
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        # Paddle's gru crashes without the outputs that saving would strip as extras.
        is_strippable = format == "pir" or all(op.type != "gru" for op in main.global_block().ops)
        paddle.static.save_inference_model(
            str(prefix), variables, outputs, executor, program=main, clip_extra=is_strippable
        )
        program, names, targets = paddle.static.load_inference_model(str(prefix), executor)
        feeds = {name: feeds[name] for name in names}
        tensors = {name: _paddle_tensor(given) for name, given in feeds.items()}
        results = executor.run(program, feed=tensors, fetch_list=targets, return_numpy=False)
        return Export(prefix, feeds, [(np.array(result), result.lod()) for result in results], spans)


def _declare(name, given):
    array = given.array
    if given.is_weight:
        initializer = paddle.nn.initializer.Assign(array)
        return paddle.static.create_parameter(
            list(array.shape), array.dtype.name, default_initializer=initializer
        )
    shape = [-1 if axis in given.dynamic_axes else size for axis, size in enumerate(array.shape)]
    return paddle.static.data(name, shape, array.dtype.name, lod_level=len(given.lod))


def _paddle_tensor(given):
    tensor = paddle.base.core.DenseTensor()
    tensor.set(given.array, paddle.CPUPlace())
    if given.lod:
        tensor.set_lod([list(level) for level in given.lod])
    return tensor


def run(exported, engine):
    """Oarlock's outputs with their LoD."""
    model = ol.load(exported.prefix, engine=engine)
    feeds = {name: ol.tensor(x.array, lod=x.lod) if x.lod else x.array for name, x in exported.feeds.items()}
    return [(output.numpy(), output.lod) for output in model.run(feeds)]


def assert_matches(got, wanted, tolerance):
    for index, ((array, lod), (want, want_lod)) in enumerate(zip(got, wanted, strict=True)):
        assert (array.dtype, array.shape) == (want.dtype, want.shape), f"output {index}"
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(array, want, rtol=tolerance, atol=tolerance, err_msg=f"output {index}")
        else:
            np.testing.assert_array_equal(array, want, err_msg=f"output {index}")
        if want_lod:
            assert lod == want_lod, f"the LoD of output {index}"


def table(*cases):
    """A test function with one test for each case, format and engine."""

    @functools.cache
    def exported(group, format):
        folder = tempfile.TemporaryDirectory()  # lives as long as the cache
        return export(group, format, folder.name), folder

    @functools.cache
    def outcome(group, format, engine):
        try:
            return run(exported(group, format)[0], engine)
        except Exception as error:
            return error

    groups = {format: tuple(case for case in cases if case.builder(format)) for format in FORMATS}
    parameters = [
        pytest.param(case, format, engine, id=f"{case.name if case else 'all together'}-{format}-{engine}")
        for format, group in groups.items()
        for engine in ENGINES
        for case in (*group, None)
        if group
    ]

    @pytest.mark.parametrize(("case", "format", "engine"), parameters)
    def test(case, format, engine):
        group = groups[format]
        if case and isinstance(outcome(group, format, engine), Exception):
            group = (case,)
        got = outcome(group, format, engine)
        if isinstance(got, Exception):
            raise got
        paddles = exported(group, format)[0]
        assert len(got) == len(paddles.wanted)
        if case:
            span = paddles.spans[case]
            assert_matches(got[span], paddles.wanted[span], case.tolerance)

    return test
