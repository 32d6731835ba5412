"""Makes the engines of one model: the general one at load, and special ones for sizes that it refuses."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from oarlock.compiler import cache
from oarlock.compiler.compilers import NoCompilerError, compiler_identity
from oarlock.compiler.library import pool_image
from oarlock.compiler.target import Target
from oarlock.core.errors import OarlockError
from oarlock.formats.source import ModelSource
from oarlock.graph.graph import Graph, Port
from oarlock.ops.custom import USER_OPS
from oarlock.runtime.engine import Engine, HostEngine, Options
from oarlock.runtime.native import CompiledEngine

if TYPE_CHECKING:
    from oarlock.formats.importer import ParsedModel

Shapes = Mapping[str, Sequence[int]]
_MOST_SPECIAL_ENGINES = 8


class Loader:
    def __init__(self, source: ModelSource, options: Options) -> None:
        self.source, self.options = source, options
        self._fingerprint = ""
        self._parsed: ParsedModel | None = None
        self._special: dict[object, Engine] = {}

    def engine(self, shapes: Shapes | None = None) -> Engine:
        """The engine for the declared shapes, or for these, where -1 is any size. Afterwards `options` tells what could be had."""
        if self.options.precision == "bfloat16" and (reason := self._against_bfloat16()):
            warnings.warn(f"Oarlock computes in float32 rather than bfloat16: {reason}.", stacklevel=4)
            self.options = replace(self.options, precision="float32")
        if self.options.engine != "reference":
            try:
                self._fingerprint = self.source.fingerprint()
                engine = self._packaged() if self.source.code and not shapes else self._compiled(shapes)
            except NoCompilerError as error:
                if self.options.engine == "compiled":
                    raise
                warnings.warn(f"Oarlock runs the model on NumPy, which is much slower. {error}", stacklevel=4)
            else:
                self._parsed = None  # the engine has its own weights
                self.options = replace(self.options, engine="compiled")
                return engine
        self.options = replace(self.options, engine="reference", precision="float32")
        return HostEngine(self.graph(shapes))

    def specialised(self, ports: Sequence[Port], shapes: Shapes) -> Iterator[Engine]:
        """Engines to try for these inputs, the most general first. A `ShapeError` says why none can run them.

        A size of 1 may broadcast where others cannot, so each pattern of ones gets compiled code of its own.
        Whatever else a graph assumes is rare, and gets NumPy: a new size never compiles anything.
        """
        ones = {
            port.name: tuple(
                n if n == 1 or type(own) is int else -1
                for own, n in zip(port.type.shape, shapes[port.name], strict=True)
            )
            for port in ports
        }
        keys = repr(ones), repr(shapes)
        if keys[0] in self._special:
            yield self._special[keys[0]]
        if keys[1] not in self._special:
            if not self._can_read_again():
                return
            exact = HostEngine(self.graph(shapes))
            has_new_ones = any(
                n == 1 and own != 1
                for port in ports
                for own, n in zip(port.type.shape, ones[port.name], strict=True)
            )
            if self.options.engine == "compiled" and has_new_ones and keys[0] not in self._special:
                yield from self._remembered_if_compiled(keys[0], ones)
            self._remember(keys[1], exact)
            yield exact
        elif engine := self._special.get(keys[1]):
            yield engine

    def graph(self, shapes: Shapes | None) -> Graph:
        from oarlock.formats.importer import ParsedModel

        parsed = self._parsed = self._parsed or ParsedModel(self.source)
        return parsed.graph(shapes)

    def _remembered_if_compiled(self, key: str, shapes: Shapes) -> Iterator[Engine]:
        try:
            engine = self._compiled(shapes)
        except NoCompilerError:
            return
        self._remember(key, engine)
        yield engine

    def _remember(self, key: str, engine: Engine) -> None:
        self._special = dict([*self._special.items(), (key, engine)][-_MOST_SPECIAL_ENGINES:])

    def _can_read_again(self) -> bool:
        """The files may have been replaced or removed since the model was loaded."""
        try:
            return self._parsed is not None or self.source.fingerprint() == self._fingerprint
        except OarlockError:
            return False

    def _against_bfloat16(self) -> str:
        if self.options.engine == "reference":
            return "the reference engine always does"
        if self.source.code and compiler_identity() is None:
            return "a package holds float32 code, and there is no C compiler"
        return "" if "avx512bf16" in Target.host().features else "this CPU has no bfloat16 dot products"

    def _packaged(self) -> Engine:
        from oarlock.runtime.packages import packaged_engine

        recompile, graph = partial(self._compiled, None), partial(self.graph, None)
        if self.options.precision != "float32":
            return recompile()
        return packaged_engine(self.source, self._fingerprint, graph, self.options.threads, recompile)

    def _compiled(self, shapes: Shapes | None) -> Engine:
        if self.source.from_bytes or USER_OPS:  # such weights stay off the disk, and users' rules may change
            return compile_graph(self.graph(shapes), self.options)
        target, precision = Target.host(), self.options.precision

        def build() -> cache.Contents:
            return _contents(self.graph(shapes), target, precision)

        return CompiledEngine(
            cache.cached((self._fingerprint, shapes, precision), target, build), self.options.threads
        )


def compile_graph(graph: Graph, options: Options) -> CompiledEngine:
    """Only the code goes through the cache; it holds no weights. `graph` is used up."""
    return CompiledEngine(_contents(graph, Target.host(), options.precision), options.threads)


def _contents(graph: Graph, target: Target, precision: str) -> cache.Contents:
    from oarlock.runtime.compilation import Lowered, compile_sources

    lowered = Lowered(graph, target, precision)
    if not lowered.library.texts:
        return lowered.contents(b"", b"")
    return lowered.contents(compile_sources(lowered.library.sources(), target), pool_image(target))
