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
from oarlock.compiler.maths import add_pair_products, ceil_div, maximum, minimum
from oarlock.compiler.target import Target
from oarlock.core.symbolic import Dim, product
from oarlock.graph.types import Array

ROW_MULTIPLE = 24  # of every tile's height
_TALLEST = 12  # more rows than this run out of address registers
_TALLEST_WRAPPED = 8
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
    wrap: tuple[Expr, Expr] | None = None  # the rows lie in lines of this length, this far apart


@dataclass(frozen=True)
class Panel:
    """Some columns of the right factor: `vectors` of them, with `last` lanes in use in the last vector."""

    address: Expr
    step: Dim  # between its rows
    vectors: int
    last: Operand
    is_padded: bool = True  # so that whole vectors may be read
    is_streamed: bool = False  # from beyond L2, with the next panel right behind it
    is_paired: bool = False  # each float of either factor is really two bfloat16, neighbours in the reduction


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
    product = _Product(site, rows, panel)
    with site.outlined("gemm"):
        product.begin()
        for height in product.heights:
            with site.while_(product.row + height <= product.count):
                sums = product.tile(height, [results.start(v * site.lanes) for v in range(panel.vectors)])
                _finish(site, sums, product.row, panel, results, in_registers)
                site.assign(product.row, product.row + height)


class _Product:
    """Whatever varies is named before the function starts, so that equal products print alike."""

    def __init__(self, site: Site, rows: Rows, panel: Panel) -> None:
        self.site, self.panel = site, panel
        self.left = site.alias("left", rows.address, np.float32)
        self.right = site.alias("right", panel.address, np.float32)
        self.count, self.stride = site.variable("rows", rows.count), site.let("row_stride", rows.stride)
        self.loops = [(extent, site.let("stride", step)) for extent, step in rows.loops]
        self.wrap = rows.wrap and (
            site.variable("length", rows.wrap[0]),
            site.variable("pitch", rows.wrap[1]),
        )
        most = (site.target.registers - panel.vectors - 1) // panel.vectors
        most = min(most, _TALLEST_WRAPPED if rows.wrap else _TALLEST)
        tallest = next(height for height in range(most, 0, -1) if ROW_MULTIPLE % height == 0)
        self.heights = sorted(
            {tallest, -(-tallest // 3), 1}, reverse=True
        )  # lower ones take the rows left over

    def begin(self) -> None:
        site = self.site
        self.row, self.offset = site.variable("row", 0), site.variable("offset", 0)
        if self.wrap:
            self.x = site.variable("x", 0)
        if self.panel.is_streamed:
            # The tiles fetch the next panel between them, at an even pace.
            tiles = maximum(self.count // self.heights[0], 1)
            self.pace = site.let("pace", minimum(ceil_div(self.panel.step, tiles), _CACHE_LINE))
            self.ahead = site.variable("ahead", product(extent for extent, _ in self.loops) * self.panel.step)

    def tile(self, height: int, starts: Sequence[Expr]) -> list[list[Var]]:
        site, panel, lanes = self.site, self.panel, self.site.lanes
        rows = self._next_rows(height)
        sums = [[site.variable("sum", start) for _ in rows] for start in starts]

        def step(at: Expr, k: Expr) -> None:
            if panel.is_streamed:
                site.prefetch(self.right.address(self.ahead), level=2)
                site.assign(self.ahead, self.ahead + self.pace)
            counts = [None] * panel.vectors if panel.is_padded else _counts(panel)
            loads = (self.right.load(k * panel.step + i * lanes, lanes, n) for i, n in enumerate(counts))
            weights = [site.let("weight", load) for load in loads]
            for row, (buffer, first) in enumerate(rows):
                factor = site.let("factor", broadcast(buffer.load(at + first), lanes))
                for total, weight in zip((column[row] for column in sums), weights, strict=True):
                    paired = panel.is_paired
                    site.assign(
                        total, add_pair_products(total, factor, weight) if paired else total + factor * weight
                    )

        _reduce(site, self.loops, step)
        return sums

    def _next_rows(self, height: int) -> list[tuple[Buffer, Expr]]:
        """Where each row of the next tile starts."""
        site, offset, stride = self.site, self.offset, self.stride
        if not self.wrap:
            tile = site.alias("tile", self.left.address(offset))
            site.assign(offset, offset + stride * height)
            return [(tile, stride * row) for row in range(height)]
        (length, pitch), rows = self.wrap, []
        for _ in range(height):
            rows.append((site.alias("pixel", self.left.address(offset + self.x * stride)), as_expr(0)))
            site.assign(offset, select(self.x + 1 == length, offset + pitch, offset))
            site.assign(self.x, select(self.x + 1 == length, 0, self.x + 1))
        return rows


def _reduce(site: Site, loops: Sequence[tuple[Dim, Operand]], step: Callable[[Expr, Expr], None]) -> None:
    """Call `step` with the offset in a row and the number of the step, inside the loops."""
    *outer, (extent, stride) = loops
    at, k = as_expr(0), as_expr(0)
    with ExitStack() as stack:
        for outer_extent, outer_stride in outer:
            tap = stack.enter_context(site.range(outer_extent, name="tap"))
            at, k = at + tap * outer_stride, k * outer_extent + tap
        turns: Sequence[Operand]
        if isinstance(extent, int) and extent <= _LONGEST_UNROLLED:
            turns = range(extent)
        else:
            turns = [stack.enter_context(site.range(extent, name="k"))]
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
