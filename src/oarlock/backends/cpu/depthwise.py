"""Depthwise convolution: a vector of channels at a time, for a run of neighbouring outputs.

Each input vector is loaded once for each row of the filter, and serves every output that it touches.
"""

from __future__ import annotations

import numpy as np

from oarlock.backends.cpu.epilogue import Line
from oarlock.backends.cpu.images import Image
from oarlock.backends.cpu.stage import Stage, Task, epilogue_of
from oarlock.backends.site import Site
from oarlock.compiler.buffer import Buffer
from oarlock.compiler.expr import Expr, Operand
from oarlock.compiler.maths import ceil_div, maximum, minimum
from oarlock.passes.fusion import Group
from oarlock.passes.linear import Linear


class DepthwiseStage(Stage):
    is_spatial = True
    least_rows = 2

    def __init__(self, site: Site, group: Group, layer: Linear) -> None:
        super().__init__(site, epilogue_of(site, group))
        self.layer, self.window = layer, layer.window
        self.source = Image.of(site.read(layer.x, contiguous=True), layer.x.shape)
        self.channels, _, self.height, self.width = layer.filters.shape
        padded = np.pad(layer.filters[:, 0], ((0, -self.channels % site.lanes), (0, 0), (0, 0)))
        self.filters = site.constant(
            "filters", padded.reshape(-1, site.lanes, *padded.shape[1:]).transpose(0, 2, 3, 1)
        )
        self.run = self._run_length()

    def emit(self, task: Task, sink: Image) -> None:
        site, patch, window = self.site, task.patch, self.window
        right = site.let("right", patch.left + patch.columns)
        with site.range(patch.left, right, step=self.run, name="x") as x:
            left = site.let("left", x * window.strides[1] - window.padding[1][0])
            valid = site.let("valid", right - x)
            with site.range(patch.top, patch.top + patch.rows, name="y") as y:
                top = site.let("top", y * window.strides[0] - window.padding[0][0])
                dilation = window.dilations[0]
                taps = (
                    site.let("first_tap", maximum(ceil_div(-top, dilation), 0)),
                    site.let(
                        "last_tap", minimum(ceil_div(self.layer.x.shape[1] - top, dilation), self.height)
                    ),
                )
                inside = site.let("first", -left), site.let("stop", self.layer.x.shape[2] - left)
                corner = site.alias("corner", self.source.address(patch.image, top, left))
                line = self.epilogue.line(sink, patch.image, y, x)
                with site.outlined("depthwise"), site.range(self.channels, step=site.lanes, name="c") as c:
                    count = (
                        site.let("count", minimum(self.channels - c, site.lanes))
                        if self.channels % site.lanes
                        else None
                    )
                    self._run(corner, line, c, count, taps, inside, valid)

    def _run(
        self,
        corner: Buffer,
        line: Line,
        c: Expr,
        count: Operand | None,
        taps: tuple[Expr, Expr],
        inside: tuple[Expr, Expr],
        valid: Expr,
    ) -> None:
        site, window, lanes = self.site, self.window, self.site.lanes
        _, row_stride, pixel_stride, _ = self.source.strides
        start = line.start(c)
        sums = [site.variable("sum", start) for _ in range(self.run)]
        uses: dict[int, list[tuple[int, int]]] = {}
        for output, tap in np.ndindex(self.run, self.width):
            uses.setdefault(output * window.strides[1] + tap * window.dilations[1], []).append((output, tap))
        margin = window.padding[1][0]
        with site.range(*taps, name="tap") as row:
            pixels = site.alias("pixels", corner.address(row * window.dilations[0] * row_stride + c))
            first = (c * self.height + row * lanes) * self.width
            weights = [
                site.let("weight", self.filters.load(first + tap * lanes, lanes)) for tap in range(self.width)
            ]
            for column, pairs in sorted(uses.items()):
                is_inside = inside[1] > column
                if not isinstance(margin, int) or column < margin:
                    is_inside = is_inside & (inside[0] <= column)
                with site.if_(is_inside):
                    pixel = site.let("pixel", pixels.load(pixel_stride * column, lanes, count))
                    for output, tap in pairs:
                        site.assign(sums[output], sums[output] + pixel * weights[tap])
        line.finish(sums, 0, c, count, valid)

    def _run_length(self) -> int:
        """Eight sums or more hide the latency of a multiply-add. A known width is cut evenly."""
        longest = 12 if self.site.target.registers >= 32 and self.width <= 7 else 8
        width = self.shape[2]
        return -(-width // -(-width // longest)) if isinstance(width, int) else 8
