"""Runs the inputs whose sizes break an assumption of a model's general graph, or says why none can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from oarlock.core.errors import OarlockError, ShapeError, quoted
from oarlock.core.symbolic import Dim, Sym
from oarlock.core.tensor import Tensor
from oarlock.graph.graph import Port
from oarlock.runtime.engine import Engine, HostEngine
from oarlock.runtime.loader import Loader
from oarlock.runtime.reference import GuardFailed, check_guards

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_MOST_ENGINES = 8  # of each kind


class Specialist:
    """A size of 1 may broadcast where others cannot, so each pattern of ones gets compiled code of its own.

    Whatever else a graph assumes is rare, and gets NumPy on the exact sizes: a new size never compiles anything.
    """

    def __init__(self, loader: Loader, ports: Sequence[Port]) -> None:
        self._loader, self._ports = loader, ports
        self._exact = lru_cache(_MOST_ENGINES)(partial(_exact_engine, loader))
        self._suits = lru_cache(_MOST_ENGINES)(partial(_suits, loader))
        self._by_pattern: dict[_Shapes, Engine | None] = {}

    def run(self, tensors: Sequence[Tensor], failure: GuardFailed) -> list[Tensor]:
        """`tensors` are as `Engine.run` takes them, and `failure` is how the general engine refused them."""
        shapes, position = {}, 0
        for port in self._ports:
            shapes[port.name] = tensors[position].shape
            position += 1 + port.lod_levels
        try:
            for engine in self._engines(tuple(shapes.items()), failure):
                try:
                    return engine.run(tensors)
                except GuardFailed as again:
                    failure = again
            raise failure
        except ShapeError as error:
            given = ", ".join(f"{quoted(name)} of shape {list(shape)}" for name, shape in shapes.items())
            cause = str(error).removeprefix(f"{self._loader.source.name}: ")
            raise ShapeError(f"The model cannot run on {given}: {cause}") from None

    def _engines(self, shapes: _Shapes, failure: GuardFailed) -> Iterator[Engine]:
        """The most general first."""
        pattern = tuple(
            (name, _with_ones(port.type.shape, shape))
            for port, (name, shape) in zip(self._ports, shapes, strict=True)
        )
        if known := self._by_pattern.get(pattern):
            yield known
        try:
            self._loader.read()
        except OarlockError as error:
            raise ShapeError(
                f"{failure}. To try another way the model must be read again, but {error}"
            ) from None
        exact = self._exact(shapes)  # before any compiling, which sizes that cannot run must not cause
        if pattern not in self._by_pattern and self._has_new_ones(pattern) and self._suits(pattern, shapes):
            engine = self._compiled(pattern)
            self._by_pattern = dict([*self._by_pattern.items(), (pattern, engine)][-_MOST_ENGINES:])
            if engine:
                yield engine
        yield exact

    def _has_new_ones(self, pattern: _Shapes) -> bool:
        return any(
            size == 1 != declared
            for port, (_, shape) in zip(self._ports, pattern, strict=True)
            for declared, size in zip(port.type.shape, shape, strict=True)
        )

    def _compiled(self, pattern: _Shapes) -> Engine | None:
        with suppress(OarlockError):  # such as for want of a compiler; NumPy still can
            return self._loader.compiled(dict(pattern))
        return None


def _suits(loader: Loader, pattern: _Shapes, shapes: _Shapes) -> bool:
    """Whether code for the pattern would take these shapes. A batch of 1 is seldom why they were refused."""
    if loader.options.engine != "compiled":
        return False
    try:
        graph = loader.graph(dict(pattern))
        sizes = {
            size.name: n
            for port, (_, shape) in zip(graph.inputs, shapes, strict=True)
            for size, n in zip(port.type.shape, shape, strict=True)
            if isinstance(size, Sym) and size.name
        }
        check_guards(graph.body.guards, sizes)
    except OarlockError:
        return False
    return True


def _exact_engine(loader: Loader, shapes: _Shapes) -> Engine:
    return HostEngine(loader.graph(dict(shapes)))


def _with_ones(declared: Sequence[Dim], shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(n if n == 1 or isinstance(own, int) else -1 for own, n in zip(declared, shape, strict=True))
