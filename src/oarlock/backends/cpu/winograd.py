"""3x3 convolutions by Winograd's minimal filtering: Y = A'((G g G') * (B' d B))A for each tile.

A patch's tiles are transformed into one matrix for each of the (m + 2)^2 positions. Each is multiplied with its
transformed filters, and the products are transformed back, one panel of channels at a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oarlock.backends.cpu.band import Band
from oarlock.backends.cpu.gemm import Fetch, Rows, multiply
from oarlock.backends.cpu.images import Image, Patch
from oarlock.backends.cpu.panels import Panels
from oarlock.backends.cpu.stage import CACHED_WEIGHT_BYTES, Lookahead, Stage, Task, epilogue_of, window_of
from oarlock.backends.site import Site
from oarlock.compiler.buffer import Buffer
from oarlock.compiler.expr import FLOAT32, Const, Expr, Operand, as_expr
from oarlock.compiler.maths import ceil_div, minimum
from oarlock.core.symbolic import round_up
from oarlock.graph.types import Array
from oarlock.passes.arena import typical
from oarlock.passes.fusion import Group
from oarlock.passes.linear import Linear

# With these points F(4, 3) has a quarter of the rounding error that 0, 1, -1, 2, -2 give it.
_POINTS = {2: (0, 1, -1), 4: (0, math.sqrt(0.5), -math.sqrt(0.5), math.sqrt(2), -math.sqrt(2))}
_LEAST_CHANNELS = 16


def tile_size(layer: Linear, direct_speed: float = 1) -> int | None:
    """The side of the output tiles that suits this layer; None if the direct method does."""
    window = layer.window
    if (layer.filters.shape[2:], window.strides, window.dilations, window.groups) != (
        (3, 3),
        (1, 1),
        (1, 1),
        1,
    ):
        return None
    if min(layer.inputs, layer.outputs) < _LEAST_CHANNELS:
        return None
    height, width = map(typical, layer.x.shape[1:3])
    costs: dict[int | None, float] = {None: 9 * height * width / direct_speed}
    for side in _POINTS:
        tiles = -(-height // side) * -(-width // side)
        # A product whose weights come from memory takes at least as long as one with about 20 rows.
        is_streamed = (side + 2) ** 2 * layer.inputs * layer.outputs * 4 > 4 * CACHED_WEIGHT_BYTES
        costs[side] = 1.2 * (side + 2) ** 2 * max(tiles, 20 * is_streamed)
    return min(costs, key=costs.__getitem__)


@functools.cache
def _matrices(side: int) -> tuple[Array, Array, Array]:
    """A', G and B'. Each row of B' is scaled to end in 1, which saves a multiplication."""

    def powers(count: int) -> Array:
        return np.vstack([np.vander(_POINTS[side], count, increasing=True), np.eye(count)[-1]])

    inputs = np.linalg.inv(powers(side + 2)).T.round(12)
    scales = np.array([row[row != 0][-1] for row in inputs])[:, None]
    return powers(side).T, powers(3) * scales, (inputs / scales).round(9)


class WinogradStage(Stage):
    is_spatial = True

    def __init__(self, site: Site, group: Group, layer: Linear, feed: Stage | None, side: int) -> None:
        super().__init__(site, epilogue_of(site, group))
        self.layer, self.side, self.span = layer, side, side + 2
        self.shares_patches = feed is None or not feed.weight_bytes
        self.band = Band(site, layer.x, feed)
        self.source = None if feed else Image.of(site.read(layer.x, contiguous=True), layer.x.shape)
        self.panels = Panels.choose(site.target, layer.outputs, layer.inputs, layer.inputs)
        g = _matrices(side)[1]
        transformed = np.kron(g, g) @ layer.filters.transpose(2, 3, 1, 0).reshape(9, -1)
        packed = self.panels.pack(transformed.astype(np.float32).reshape(-1, layer.inputs, layer.outputs))
        self.weights = site.constant("weights", packed)
        self.weight_bytes, self.panel_count = packed.nbytes, self.panels.count
        self.is_streamed = packed.nbytes > 1.6 * CACHED_WEIGHT_BYTES
        self.tiles = (
            32 if self.is_streamed else 24 if layer.inputs <= 32 else 12 if self.panels.fold == 1 else 16
        )
        self.grain, self.most_pixels = side, self.tiles * side * side
        self.least_rows = 2 * side if feed else side
        self.pixel = round_up(layer.inputs, site.lanes)
        # The odd cache line keeps the positions of one tile out of each other's cache sets.
        self.input_plane = self.tiles * self.pixel + 16
        self.product_plane = self.tiles * self.panels.width + 16

    def emit(self, task: Task, sink: Image) -> None:
        site, patch, positions = self.site, task.patch, self.span**2
        across = site.let("across", ceil_div(patch.columns, self.side))
        down = site.let("down", ceil_div(patch.rows, self.side))
        inputs = site.scratch("transformed", positions * self.input_plane)
        products = site.scratch("product", positions * self.product_plane)
        self._transform_inputs(task, down, across, inputs)
        ahead = task.following and self.band.lookahead(window_of(site, self.layer, task.following))
        with site.range(*task.panels or (0, self.panel_count), name="panel") as panel:
            self._multiply(panel, inputs, products, across * down, ahead)
            channel = site.let("channel", panel * self.panels.width)
            with site.range(down, name="ty") as ty, site.range(across, name="tx") as tx:
                tile = site.alias("tile", products.address((ty * across + tx) * self.panels.width))
                self._transform_output(patch, ty, tx, tile, channel, sink)

    def _multiply(
        self, index: Expr, inputs: Buffer, products: Buffer, tiles: Expr, ahead: Lookahead | None
    ) -> None:
        site, positions, depth = self.site, self.span**2, self.layer.inputs
        start = index * (positions * depth * self.panels.width)
        for panel in self.panels.cases(site, index, self.weights.address(start)):
            size = depth // panel.fold * panel.step
            with site.range(positions, name="position") as at:
                if self.is_streamed:
                    fetch: Fetch | None = Fetch(self.weights.address(start + (at + 1) * size), size)
                else:
                    fetch = ahead and ahead.share(index * positions + at, self.panel_count * positions)
                rows = Rows(inputs.address(at * self.input_plane), tiles, self.pixel, [(depth, 1)])
                results = _Products(site, products.address(at * self.product_plane), self.panels.width)
                multiply(
                    site,
                    rows,
                    replace(panel, address=self.weights.address(start + at * size)),
                    results,
                    fetch,
                )

    def _transform_inputs(self, task: Task, down: Expr, across: Expr, inputs: Buffer) -> None:
        """A feed fills a band for the whole patch. Otherwise only the tiles on the border need one."""
        site, side, span, n = self.site, self.side, self.span, task.patch.image
        (_, height, width, channels), source = self.layer.x.shape, self.source
        window = window_of(site, self.layer, replace(task.patch, rows=down * side, columns=across * side))
        most = (span, span) if source else (task.most_rows + span, task.most_columns + span)
        scratch = site.scratch("band", most[0] * most[1] * channels)
        image = source or self.band.fill(scratch, Task(window, *most))
        with site.range(down, name="ty") as ty, site.range(across, name="tx") as tx:
            top, left = site.let("top", window.top + ty * side), site.let("left", window.left + tx * side)
            target = inputs.address((ty * across + tx) * self.pixel)
            is_inside = (top >= 0) & (left >= 0) & (top + span <= height) & (left + span <= width)
            with site.if_(is_inside if source else True):
                self._spread(image, image.address(n, top, left), target)
            if source:
                with site.else_():
                    tile = Task(Patch(n, top, as_expr(span), left, as_expr(span)), span, span)
                    self._spread(self.band.fill(scratch, tile), scratch.address(), target)

    def _spread(self, image: Image, corner: Expr, target: Expr) -> None:
        """B' d B for all the channels of one tile."""
        site, span, lanes, channels = self.site, self.span, self.site.lanes, self.layer.inputs
        pixels, results = site.alias("pixels", corner), site.alias("results", target)
        pitch, matrix = site.variable("pitch", image.strides[1]), _matrices(self.side)[2]
        with site.outlined("winograd_input"), site.range(channels, step=lanes, name="c") as c:
            count = site.let("count", minimum(channels - c, lanes)) if channels % lanes else None
            half = site.local("half", span * span * lanes)
            with site.range(span, name="y") as y:
                row = [
                    pixels.load(y * pitch + as_expr(image.strides[2]) * x + c, lanes, count)
                    for x in range(span)
                ]
                for x, value in enumerate(_applied(site, matrix, row)):
                    site.store(half, (y + x * span) * lanes, value)
            with site.range(span, name="x") as x:
                column = [half.load((x * span + y) * lanes, lanes) for y in range(span)]
                for y, value in enumerate(_applied(site, matrix, column)):
                    site.store(results, (x + y * span) * self.input_plane + c, value)

    def _transform_output(
        self, patch: Patch, ty: Expr, tx: Expr, tile: Buffer, channel: Expr, sink: Image
    ) -> None:
        site, side, span, lanes = self.site, self.side, self.span, self.site.lanes
        matrix, outputs = _matrices(side)[0], self.layer.outputs
        rows, valid = (
            site.let("rows", minimum(patch.rows - ty * side, side)),
            site.let("valid", patch.columns - tx * side),
        )
        with site.range(minimum(outputs - channel, self.panels.width), step=lanes, name="c") as c:
            count = site.let("count", minimum(outputs - channel - c, lanes)) if outputs % lanes else None
            half = site.local("half", side * span * lanes)
            with site.range(span, name="x") as x:
                column = [tile.load((x + y * span) * self.product_plane + c, lanes) for y in range(span)]
                for y, value in enumerate(_applied(site, matrix, column)):
                    site.store(half, (x + y * span) * lanes, value)
            with site.range(rows, name="y") as y:
                line = self.epilogue.line(
                    sink, patch.image, patch.top + ty * side + y, patch.left + tx * side, channel
                )
                values = _applied(
                    site, matrix, [half.load((y * span + x) * lanes, lanes) for x in range(span)]
                )
                bias = line.start(c)
                line.finish([value + bias for value in values], 0, c, count, valid)


class _Products:
    """Keeps a product's sums as they are."""

    def __init__(self, site: Site, address: Expr, stride: int) -> None:
        self.site, self.buffer, self.stride = site, site.alias("results", address), stride

    def start(self, column: Operand) -> Expr:
        return Const(0, FLOAT32.with_lanes(self.site.lanes))

    def finish(self, heads: Sequence[Expr], first: Operand, column: Operand, count: Operand | None) -> None:
        for row, total in enumerate(heads):
            self.site.store(self.buffer, (as_expr(first) + row) * self.stride + column, total)


def _applied(site: Site, matrix: Array, values: Sequence[Expr]) -> list[Expr]:
    """`matrix @ values`. The points come in pairs p, -p, whose rows or columns share their even and odd parts."""
    values = [site.let("value", value) for value in values]
    pairs = range(1, len(values) - 1, 2)
    if len(matrix) < len(values):
        paired = matrix.copy()
        for i in pairs:
            values[i : i + 2] = (
                site.let("even", values[i] + values[i + 1]),
                site.let("odd", values[i] - values[i + 1]),
            )
            paired[:, i], paired[:, i + 1] = (
                (matrix[:, i] + matrix[:, i + 1]) / 2,
                (matrix[:, i] - matrix[:, i + 1]) / 2,
            )
        return [_combination(row, values) for row in paired]
    results = [_combination(matrix[0], values)]
    for i in pairs:
        even = site.let("even", _combination((matrix[i] + matrix[i + 1]) / 2, values))
        odd = (matrix[i] - matrix[i + 1]) / 2
        scale = float(odd[odd != 0][-1])
        rest = site.let("odd", _combination(odd / scale, values))
        results += [_combination([1, sign * scale], [even, rest]) for sign in (1, -1)]
    return [*results, _combination(matrix[-1], values)]


def _combination(factors: Sequence[float] | Array, values: Sequence[Expr]) -> Expr:
    terms = sorted(
        ((float(f), v) for f, v in zip(factors, values, strict=True) if f), key=lambda term: term[0] != 1
    )
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        total = total + value if factor == 1 else total - value if factor == -1 else total + value * factor
    return total
