"""The register tile under every matrix product and dense convolution.

A step loads a few vectors of weights, broadcasts one input for each row of the tile, and multiplies all pairs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from oarlock.backends.site import Site
from oarlock.compiler.buffer import Buffer
from oarlock.compiler.expr import Expr, Operand, Var, as_expr, broadcast, select
from oarlock.compiler.target import Target
from oarlock.core.symbolic import Dim
from oarlock.graph.types import Array

ROW_MULTIPLE = 24  # of every tile's height
_TALLEST = 12  # more rows than this run out of address registers
_LONGEST_UNROLLED = 3
_PANEL_BYTES = 600_000  # a panel is read once for each tile, so it has to stay in L2
_CACHE_LINE = 16  # floats


class Results(Protocol):
    """Takes the finished sums, as `epilogue.Line` does."""

    def start(self, column: Operand) -> Expr: ...

    def finish(
        self, heads: Sequence[Expr], first: Operand, column: Operand, count: Operand | None
    ) -> None: ...


@dataclass(frozen=True)
class Rows:
    """The left factor. `loops` gives the extent and stride of each axis of the reduction, outermost first."""

    address: Expr
    count: Operand
    stride: Operand
    loops: Sequence[tuple[Dim, Operand]]


@dataclass(frozen=True)
class Panel:
    """Some columns of the right factor: `vectors` of them, with `last` lanes in use in the last vector."""

    address: Expr
    step: Dim  # between its rows
    vectors: int
    last: Operand
    is_padded: bool = True  # so that whole vectors may be read
    is_streamed: bool = False  # from beyond L2, with the next panel right behind it


@dataclass(frozen=True)
class Panels:
    """How `columns` are cut into panels of `width`. The last may be narrower."""

    columns: int
    width: int
    lanes: int

    @classmethod
    def choose(cls, target: Target, columns: int, depth: int = 1) -> Panels:
        vectors = -(-columns // target.lanes)
        options = (4, 3, 2) if target.registers >= 32 else (2, 3) if target.registers >= 16 else (2,)
        fitting = [n for n in options if n * target.lanes * depth * 4 <= _PANEL_BYTES] or [2]
        even = [n for n in fitting[:2] if vectors % n == 0]
        return cls(columns, min((even or fitting)[0], vectors) * target.lanes, target.lanes)

    @property
    def count(self) -> int:
        return -(-self.columns // self.width)

    def pack(self, matrices: Array) -> Array:
        """[..., depth, columns] to rows of [panel][...][depth][width], with zeros to fill the last vector."""
        padded = np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, -self.columns % self.lanes)])
        pieces = [
            padded[..., start : start + self.width].ravel() for start in range(0, self.columns, self.width)
        ]
        return np.concatenate(pieces)

    def cases(self, site: Site, panel: Expr) -> Iterator[tuple[int, int]]:
        """The vectors and last lanes of each kind of panel, while the site is under the condition for it."""
        whole, rest = divmod(self.columns, self.width)
        if whole:
            with site.if_(panel < whole if rest else True):
                yield self.width // self.lanes, self.lanes
        if rest:
            with site.if_(panel == whole if whole else True):
                yield -(-rest // self.lanes), (rest - 1) % self.lanes + 1


def multiply(site: Site, rows: Rows, panel: Panel, results: Results, in_registers: bool = True) -> None:
    """Hand all rows times the panel to `results`. Unless `in_registers`, a tile waits for it in L1."""
    left, right = site.alias("left", rows.address), site.alias("right", panel.address)
    count = site.variable("rows", rows.count)
    stride = site.let("row_stride", rows.stride)
    loops = [(extent, site.let("stride", step)) for extent, step in rows.loops]
    with site.outlined("gemm"):
        row = site.variable("row", 0)
        ahead = site.variable("ahead", 0) if panel.is_streamed else None
        for height in _heights(site.target, panel, rows.count):
            with site.while_(row + height <= count):
                tile = site.alias("tile", left.address(row * stride))
                sums = _accumulate(
                    site,
                    height,
                    Rows(tile.address(), height, stride, loops),
                    tile,
                    right,
                    panel,
                    results,
                    ahead,
                )
                _finish(site, sums, row, panel, results, in_registers)
                site.assign(row, row + height)


def _heights(target: Target, panel: Panel, count: Operand) -> list[int]:
    """The full tile, then lower ones for the rows left over. Each costs compile time, so few layers get three."""
    tallest = min((target.registers - panel.vectors - 1) // panel.vectors, _TALLEST)
    tallest = next(height for height in range(tallest, 0, -1) if ROW_MULTIPLE % height == 0)
    if isinstance(count, int):
        return sorted({min(tallest, count), count % tallest} - {0}, reverse=True)
    return sorted({tallest, -(-tallest // 3), 1}, reverse=True)


def _accumulate(
    site: Site,
    height: int,
    rows: Rows,
    tile: Buffer,
    right: Buffer,
    panel: Panel,
    results: Results,
    ahead: Var | None,
) -> list[list[Var]]:
    lanes = site.lanes
    starts = [results.start(vector * lanes) for vector in range(panel.vectors)]
    sums = [[site.variable("sum", start) for _ in range(height)] for start in starts]
    depth = as_expr(1)
    for extent, _ in rows.loops:
        depth = depth * extent
    lines = -(-panel.vectors * lanes // _CACHE_LINE)
    if ahead is not None:  # each of the first tiles fetches a share of the next panel
        coming = site.alias(
            "coming", right.address(select(ahead < lines, depth * (panel.step + ahead * _CACHE_LINE), 0))
        )
        site.assign(ahead, ahead + 1)

    def step(at: Expr, k: Expr) -> None:
        if ahead is not None:
            site.prefetch(coming.address(k * _CACHE_LINE), level=2)
        weights = [
            site.let(
                "weight",
                right.load(k * panel.step + vector * lanes, lanes, None if panel.is_padded else count),
            )
            for vector, count in enumerate(_counts(panel))
        ]
        for row in range(height):
            factor = site.let("factor", broadcast(tile.load(at + as_expr(rows.stride) * row), lanes))
            for column, weight in zip(sums, weights, strict=True):
                site.assign(column[row], column[row] + factor * weight)

    _reduce(site, rows.loops, step)
    return sums


def _reduce(site: Site, loops: Sequence[tuple[Dim, Operand]], step: Callable[[Expr, Expr], None]) -> None:
    """Call `step` with the offset in a row and the number of the step, inside the loops."""
    *outer, (extent, stride) = loops
    at, k = as_expr(0), as_expr(0)
    with ExitStack() as stack:
        for outer_extent, outer_stride in outer:
            tap = stack.enter_context(site.range(outer_extent, name="tap"))
            at, k = at + tap * outer_stride, k * outer_extent + tap
        is_short = isinstance(extent, int) and extent <= _LONGEST_UNROLLED
        turns = range(int(extent)) if is_short else [stack.enter_context(site.range(extent, name="k"))]  # type: ignore[arg-type]
        for turn in turns:
            step(at + as_expr(turn) * stride, k * extent + turn)


def _finish(
    site: Site, sums: list[list[Var]], row: Expr, panel: Panel, results: Results, in_registers: bool
) -> None:
    lanes, height, counts = site.lanes, len(sums[0]), _counts(panel)
    if in_registers or height == 1:
        for vector, column in enumerate(sums):
            results.finish(column, row, vector * lanes, counts[vector])
        return
    width = panel.vectors * lanes
    waiting = site.local("waiting", height * width)
    for vector, column in enumerate(sums):
        for index, total in enumerate(column):
            site.store(waiting, index * width + vector * lanes, total)
    with site.range(height, name="line") as line:
        for vector, count in enumerate(counts):
            results.finish(
                [waiting.load(line * width + vector * lanes, lanes)], row + line, vector * lanes, count
            )


def _counts(panel: Panel) -> list[Operand | None]:
    return [*[None] * (panel.vectors - 1), panel.last]
