"""Paddle's branches and loops, which assign outer variables, as nodes whose blocks return those values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from oarlock.core.errors import OarlockError, ShapeError, UnsupportedError, quoted
from oarlock.core.symbolic import bounds, minimum, product, symbols_of
from oarlock.formats import program
from oarlock.formats.arguments import Ragged
from oarlock.formats.translate.constants import as_type, full
from oarlock.formats.translator import BlockOps, Translator
from oarlock.graph.graph import Block, Value
from oarlock.graph.guards import Inference, require, unknown_size
from oarlock.graph.types import ArrayType, TensorType
from oarlock.ops.arrays import VARIES, BlankArrayType, NewArray, joined
from oarlock.ops.base import Elementwise, Reindex
from oarlock.ops.builder import MAX_SETTING_SIZE, Builder
from oarlock.ops.control import Fail, If, While
from oarlock.ops.dims import Dims
from oarlock.ops.logic import Where

_MOST_PASSES = 64
_UNDEFINED_MARK = 1.77113e27  # what Paddle's exporter fills a variable with that Python has not assigned yet


@dataclass
class _Body:
    """A translated block that is still open, so that results can be added to it."""

    block: Block
    inference: Inference
    assigned: dict[str, Ragged]
    failure: ShapeError | None = None

    @contextmanager
    def reopened(self, b: Builder) -> Iterator[None]:
        outer = b.block, b.inference
        b.block, b.inference = self.block, self.inference
        try:
            with self.inference.active():
                yield
        finally:
            b.block, b.inference = outer

    def finish(self, b: Builder, results: Callable[[], Iterable[Value]]) -> Block:
        with self.reopened(b):
            return b.finish(results())

    @cached_property
    def local_symbols(self) -> frozenset[str]:
        """The symbols that may have no meaning outside: those from data that no outer value shows."""
        inner = [*self.block.parameters, *(value for node in self.block.nodes for value in node.outputs)]
        outer = symbols_of(size for value in self.block.captures() for size in value.shape)
        return frozenset(name for name in symbols_of(n for v in inner for n in v.shape) - outer if "#" in name)


def _translate(t: Translator, fill: Callable[[], None]) -> _Body:
    body = _Body(Block(), Inference(counter=t.b.inference.counter), {})
    outer, t.variables = t.variables, ChainMap(body.assigned, *t.variables.maps)
    try:
        with body.reopened(t.b):
            fill()
    except ShapeError as error:
        body.failure = error
    finally:
        t.variables = outer
    return body


def _condition(t: Translator, names: Sequence[str]) -> Value:
    require(len(names) == 1, f"it has {len(names)} conditions; expected one")
    value = t.read(names[0]).value
    require(not isinstance(value.type, ArrayType), "its condition is a tensor array")
    return as_type(t.b, t.b.reshape(value, ()), np.dtype(bool))


def _outputs(op: program.Op) -> list[str]:
    return [name for slot, names in op.outputs.items() if slot not in ("Scope", "StepScopes") for name in names]


def _blocks(op: program.Op, count: int) -> tuple[program.Block, ...]:
    if len(op.blocks) != count:
        raise OarlockError(f"it has {len(op.blocks)} blocks; expected {count}")
    return op.blocks


def _common_type(name: str, a: TensorType, b: TensorType) -> TensorType:
    """A type that fits values of both, with VARIES for the sizes on which they differ."""
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return joined(a, b)
    if type(a) is type(b) and a.dtype == b.dtype:
        if a.rank == b.rank:
            return a.with_shape(m if m == n else VARIES for m, n in zip(a.shape, b.shape, strict=True))
        if a.size == b.size == 1:  # exporters mix [] and [1]
            return b
    raise UnsupportedError(f"{quoted(name)} is {a} or {b}, as the data decide; it must keep one rank and dtype")


def _seen_from_outside(type: TensorType, body: _Body) -> TensorType:
    if isinstance(type, BlankArrayType) or not symbols_of(type.shape):
        return type
    local = body.local_symbols
    shape = tuple(VARIES if symbols_of([size]) & local else size for size in type.shape)
    return type.__class__(shape, type.dtype)


def _named(type: TensorType) -> TensorType:
    """With a new symbol for each size that varies."""
    if isinstance(type, ArrayType):
        return type
    return type.with_shape(unknown_size("varying") if size == VARIES else size for size in type.shape)


def _as_result(b: Builder, given: Value | None, type: TensorType) -> Value:
    """`given` in the form of `type`, or else something of that type for a variable that is not assigned."""
    if given is not None:
        return given if given.rank == type.rank or isinstance(type, ArrayType) else b.reshape(given, type.shape)
    if isinstance(type, ArrayType):
        return b.add(NewArray(type.dtype))
    return full(b, [0 if size == VARIES else size for size in type.shape], 0, type.dtype)


def _is_placeholder(t: Translator, name: str, value: Value) -> bool:
    """Whether the exporter made this value up, for a variable that Python leaves unassigned."""
    if value.constant is None or value.constant.size != 1:
        return False
    declared = t.program.declared.get(name)
    if declared is not None and value.rank == 0 and declared.shape not in ((), (1,)):
        return True
    return value.dtype.kind == "f" and bool(np.isclose(value.constant.item(), _UNDEFINED_MARK))


def _branch(t: Translator, condition: Value, arms: Sequence[Callable[[], None]], outputs: list[str]) -> None:
    """Assign what the chosen one of two arms assigns to outer variables and to `outputs`."""
    b = t.b
    if condition.constant is not None:
        arms[0 if condition.constant.item() else 1]()
        return
    bodies = [_translate(t, arm) for arm in arms]
    live = [body for body in bodies if body.failure is None]
    if not live:
        raise bodies[0].failure or AssertionError
    names = [
        name
        for name in {name: None for body in live for name in body.assigned}
        if name in t.variables or name in outputs
    ]
    given: list[dict[str, Ragged]] = [{} for _ in bodies]
    types = []
    for name in names:
        options = [(i, body.assigned.get(name) or t.variables.get(name)) for i, body in enumerate(bodies)]
        present = [(i, x) for i, x in options if x is not None and bodies[i].failure is None]
        present = [(i, x) for i, x in present if not _is_placeholder(t, name, x.value)] or present[:1]
        seen = [_seen_from_outside(x.value.type, bodies[i]) for i, x in present]
        types.append(_common_type(name, seen[0], seen[-1]))
        for i, x in present:
            given[i][name] = x

    def results(body: _Body, values: dict[str, Ragged]) -> Iterable[Value]:
        if body.failure is not None:
            failing = Fail(str(body.failure), tuple(map(_named, types)))
            return b.node(failing, (), failing.types)
        return [
            _as_result(b, values[name].value if name in values else None, type)
            for name, type in zip(names, types, strict=True)
        ]

    blocks = []
    for body, values in zip(bodies, given, strict=True):
        if body.failure is not None:
            body.block, body.inference = Block(), Inference(counter=b.inference.counter)
        blocks.append(body.finish(b, partial(results, body, values)))
    local = {value for block in blocks for node in block.nodes for value in node.outputs}
    if _is_a_mere_choice(*blocks):
        b.block.nodes += [node for block in blocks for node in block.nodes]
        pairs = zip(*(block.results for block in blocks), strict=True)
        chosen = tuple(x if x is y else b.add(Where(), condition, x, y) for x, y in pairs)
    else:
        chosen = b.node(If(), [condition], map(_named, types), blocks)
    for name, value in zip(names, chosen, strict=True):
        lod, *others = {values[name].lod for values in given if name in values}
        t.variables[name] = Ragged(value, () if others or local.intersection(lod) else lod)


def _is_a_mere_choice(then: Block, otherwise: Block) -> bool:
    """Whether running both arms costs nothing and cannot fail, as for a flag or a counter. No branch is needed."""
    return (
        not (then.guards or otherwise.guards)
        and all(
            x.type == y.type and not isinstance(x.type, ArrayType)
            for x, y in zip(then.results, otherwise.results, strict=True)
        )
        and all(
            isinstance(node.op, Elementwise | Reindex | Dims) and bounds(node.output.type.size)[1] <= MAX_SETTING_SIZE
            for node in (*then.nodes, *otherwise.nodes)
        )
    )


def _if(t: Translator, op: program.Op) -> None:
    outputs = _outputs(op)

    def arm(block: program.Block) -> None:
        t.block(block)
        if len(block.results) != len(outputs):
            raise OarlockError(f"a branch gives {len(block.results)} values; expected {len(outputs)}")
        t.variables.update(zip(outputs, map(t.read, block.results), strict=True))

    _branch(t, _condition(t, op.inputs.get(0, [])), [partial(arm, block) for block in _blocks(op, 2)], outputs)


def _conditional_block(t: Translator, op: program.Op) -> None:
    (block,) = _blocks(op, 1)
    if op.attrs.get("is_scalar_condition"):
        condition = _condition(t, op.inputs.get("Cond", []))
    else:  # the block runs unless one of its inputs is empty
        count = product(t.read(name).value.type.size for name in op.inputs.get("Input", []))
        condition = as_type(t.b, t.b.dims([minimum(count, 1)], shape=()), np.dtype(bool))
    _branch(t, condition, [partial(t.block, block), lambda: None], _outputs(op))


def _select_input(t: Translator, op: program.Op) -> None:
    choices, outputs = op.inputs.get("X", []), _outputs(op)
    if len(choices) != 2 or len(outputs) != 1:
        raise UnsupportedError(f"it chooses among {len(choices)} inputs; expected 2, for one output")

    def arm(name: str) -> None:
        require(name in t.variables, f"{quoted(name)} comes from a branch that cannot run")
        t.variables[outputs[0]] = t.variables[name]

    _branch(t, _condition(t, op.inputs.get("Mask", [])), [partial(arm, name) for name in choices[::-1]], outputs)


def _loop(
    t: Translator, condition: Value, initial: dict[str, Ragged | None], step: Callable[[], Value]
) -> None:
    """Repeat `step`, which translates the body and gives the next condition, and assign the variables it carries.

    The body is first translated for the initial types, and again for wider ones until it preserves them. So a
    size stays fixed, or keeps its symbol, unless the loop really changes it.
    """
    b = t.b
    if condition.constant is not None and not condition.constant.item():
        t.variables.update((name, x) for name, x in initial.items() if x is not None)
        return
    starts = {name: x.value for name, x in initial.items() if x is not None}
    lods = {name: x.lod for name, x in initial.items() if x is not None}
    types = {name: value.type for name, value in starts.items()}
    parameters: dict[str, Value] = {}
    conditions: list[Value] = []

    def fill() -> None:
        for name, type in types.items():
            parameters[name] = b.parameter(_named(type), name)
            t.variables[name] = Ragged(parameters[name], lods.get(name, ()))
        conditions.append(step())

    for _ in range(_MOST_PASSES):
        body = _translate(t, fill)
        if body.failure is not None:
            raise body.failure
        read = {*(value for node in body.block.nodes for value in node.reads()), conditions[-1]}
        read.update(body.assigned[name].value for name in types)
        before = dict(types), dict(lods)
        for name in initial:
            if name not in body.assigned:
                continue
            result = body.assigned[name]
            seen = _seen_from_outside(result.value.type, body)
            if name not in types:
                types[name] = seen
            elif name in starts and parameters[name] not in read and _is_stand_in(starts[name], seen):
                types[name] = seen
                del starts[name]
            else:
                kept = _keeping(types[name], result.value.type, seen)
                types[name] = _common_type(name, types[name], kept)
            if result.lod != lods.get(name):
                lods[name] = ()
        if (types, lods) == before:
            break
    else:
        raise UnsupportedError("the shapes of its variables do not settle")
    results = [conditions[-1], *(body.assigned[name].value for name in types)]
    inner = body.finish(b, lambda: results)
    inputs = [_as_result(b, starts.get(name), type) for name, type in types.items()]
    for name, value in zip(types, b.node(While(), [condition, *inputs], map(_named, types.values()), [inner]), strict=True):
        t.variables[name] = Ragged(value, lods.get(name, ()))


def _keeping(carried: TensorType, result: TensorType, seen: TensorType) -> TensorType:
    """`seen`, except that a size which the loop began with is known outside, wherever it came from."""
    if carried.rank != result.rank or isinstance(result, BlankArrayType):
        return seen
    shape = tuple(old if old == new else size for old, new, size in zip(carried.shape, result.shape, seen.shape, strict=True))
    return seen.__class__(shape, seen.dtype)


def _is_stand_in(start: Value, result: TensorType) -> bool:
    """For a variable that the body assigns without reading: whether its first value is of another kind."""
    try:
        _common_type("", start.type, result)
    except OarlockError:
        return True
    return False


def _while(t: Translator, op: program.Op) -> None:
    (block,) = _blocks(op, 1)
    operands, outputs = [name for names in op.inputs.values() for name in names], _outputs(op)
    if not len(operands) == len(block.results) == len(block.arguments) + 1 == len(outputs) + 1:
        raise OarlockError("its operands, its outputs and its body's arguments and results differ in number")
    initial: dict[str, Ragged | None] = dict(zip(block.arguments, map(t.read, operands[1:]), strict=True))
    initial.update((name, t.variables[name]) for name in block.assigned() if name in t.variables)

    def step() -> Value:
        t.block(block)
        condition = _condition(t, block.results[:1])
        t.variables.update(zip(block.arguments, [t.read(name) for name in block.results[1:]], strict=True))
        return condition

    _loop(t, _condition(t, operands[:1]), initial, step)
    t.variables.update(zip(outputs, map(t.read, block.arguments), strict=True))


def _legacy_while(t: Translator, op: program.Op) -> None:
    (block,) = _blocks(op, 1)
    condition, outputs = op.inputs.get("Condition", []), set(_outputs(op))
    initial = {name: t.variables.get(name) for name in block.assigned() if name in t.variables or name in outputs}

    def step() -> Value:
        t.block(block)
        return _condition(t, condition)

    _loop(t, _condition(t, condition), initial, step)


def _assert(t: Translator, op: program.Op) -> None:
    def fail() -> None:
        raise ShapeError("an assertion in the model does not hold")

    _branch(t, _condition(t, op.inputs.get("Cond") or op.inputs.get(0, [])), [lambda: None, fail], [])


CONTROL_FLOW: BlockOps = {
    ("pir", "if"): _if,
    ("pir", "while"): _while,
    ("pir", "assert"): _assert,
    ("legacy", "conditional_block"): _conditional_block,
    ("legacy", "conditional_block_infer"): _conditional_block,
    ("legacy", "select_input"): _select_input,
    ("legacy", "while"): _legacy_while,
    ("legacy", "assert"): _assert,
}
