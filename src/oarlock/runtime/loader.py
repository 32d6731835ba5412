"""Makes the engines of one model: the general one at load, and special ones for sizes that it refuses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from oarlock.formats.source import ModelSource
from oarlock.graph.graph import Port
from oarlock.runtime.engine import Engine, HostEngine, Options


class Loader:
    def __init__(self, source: ModelSource, options: Options) -> None:
        self.source, self.options = source, replace(options, engine="reference")

    def engine(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Engine:
        from oarlock.formats.importer import import_graph

        return HostEngine(import_graph(self.source, shapes))

    def specialised(self, ports: Sequence[Port], shapes: Mapping[str, Sequence[int]]) -> Iterator[Engine]:
        yield self.engine(shapes)
