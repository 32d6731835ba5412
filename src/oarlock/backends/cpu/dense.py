"""Dense and grouped convolutions, and products with a constant matrix, as rows of pixels times packed panels."""

from __future__ import annotations

import numpy as np

from oarlock.backends.cpu.band import Band
from oarlock.backends.cpu.gemm import Panel, Panels, Rows, multiply
from oarlock.backends.cpu.images import Image, Merging, Patch
from oarlock.backends.cpu.stage import CACHED_WEIGHT_BYTES, Stage, Task, epilogue_of, merged_lines
from oarlock.backends.site import Site
from oarlock.compiler.expr import Operand, as_expr
from oarlock.core.symbolic import Dim
from oarlock.graph.types import Array
from oarlock.passes.fusion import Group
from oarlock.passes.linear import Linear

Loops = list[tuple[Dim, Operand]]


class _DenseStage(Stage):
    def __init__(self, site: Site, group: Group, layer: Linear, planar: bool = False) -> None:
        super().__init__(site, epilogue_of(site, group))
        self.layer = layer
        filters = _widened_groups(layer, site.lanes)
        self.groups, self.group_outputs, self.group_inputs = filters.shape[:3]
        matrices = filters.transpose((0, 2, 3, 4, 1) if planar else (0, 3, 4, 2, 1))
        matrices = matrices.reshape(self.groups, -1, self.group_outputs)
        self.depth = matrices.shape[1]
        self.panels = Panels.choose(site.target, self.group_outputs, self.depth)
        packed = np.stack([self.panels.pack(matrix) for matrix in matrices])
        self.weights, self.group_size = site.constant("weights", packed), packed.shape[1]
        self.weight_bytes, self.panel_count = packed.nbytes, self.groups * self.panels.count
        self.shares_patches = True

    def _multiply(self, task: Task, sink: Image, source: Image, loops: Loops, merging: Merging) -> None:
        """`source` holds each output pixel's first input at that pixel's own coordinates."""
        site, patch, panels = self.site, task.patch, self.panels
        runs, length = merged_lines(
            site, patch, self.shape[2], min(merging, sink.merging, self.epilogue.merging)
        )
        with site.range(*task.panels or (0, self.panel_count), name="piece") as piece:
            group, panel = (
                (piece // panels.count, piece % panels.count) if self.groups > 1 else (as_expr(0), piece)
            )
            weights = self.weights.address(group * self.group_size + panel * (self.depth * panels.width))
            channel = group * self.group_outputs + panel * panels.width
            with site.range(patch.top, patch.top + runs, name="y") as y:
                first = source.address(patch.image, y, patch.left, group * self.group_inputs)
                rows = Rows(first, length, source.strides[2], loops)
                line = self.epilogue.line(sink, patch.image, y, patch.left, channel)
                for vectors, last in panels.cases(site, panel):
                    is_streamed = self.weight_bytes > CACHED_WEIGHT_BYTES
                    columns = Panel(weights, vectors * site.lanes, vectors, last, is_streamed=is_streamed)
                    multiply(site, rows, columns, line, self.epilogue.is_cheap)


class PointwiseStage(_DenseStage):
    """Reads each pixel where it lies, or from the stage that feeds it."""

    def __init__(self, site: Site, group: Group, layer: Linear, feed: Stage | None) -> None:
        super().__init__(site, group, layer)
        self.feed, self.pixel_bytes = feed, layer.inputs * 4
        if feed is None:
            self.source = Image.of(site.read(layer.x, contiguous=True), layer.x.shape)
            self.merging = min(self.merging, self.source.merging)
            return
        self.merging = min(self.merging, feed.merging)
        self.is_spatial, self.grain, self.least_rows = feed.is_spatial, feed.grain, feed.least_rows
        self.most_pixels = feed.most_pixels
        self.pixel_bytes += feed.pixel_bytes
        self.shares_patches = not feed.is_spatial and not feed.weight_bytes

    def emit(self, task: Task, sink: Image) -> None:
        channels = self.layer.inputs
        if self.feed is None:
            source = self.source
        else:
            pixel = channels + self.site.lanes * (
                channels % 256 == 0
            )  # or a tile's rows share their cache sets
            scratch = self.site.scratch("patch", task.most_rows * task.most_columns * pixel)
            source = Image.holding(scratch, task.patch, pixel)
            self.feed.emit(Task(task.patch, task.most_rows, task.most_columns), source)
        self._multiply(task, sink, source, [(self.group_inputs, 1)], source.merging)


class WindowStage(_DenseStage):
    """Any window, from a padded band of the input. The taps are the outer loops of the reduction."""

    is_spatial = True

    def __init__(self, site: Site, group: Group, layer: Linear) -> None:
        self.band = Band(site, layer.x, group.feeds.get(layer.x), allow_planes=layer.window.groups == 1)
        super().__init__(site, group, layer, planar=self.band.planes is not None)
        self.pixel_bytes = layer.inputs * 4 * layer.window.strides[0] * layer.window.strides[1]
        self.least_rows = 2 * (self._reach(0, 1) - 1) // layer.window.strides[0] or 1

    def emit(self, task: Task, sink: Image) -> None:
        site, patch, window, layer = self.site, task.patch, self.layer.window, self.layer
        (top, _), (left, _) = window.padding
        needed = Patch(
            patch.image,
            site.let("band_top", patch.top * window.strides[0] - top),
            site.let("band_rows", (patch.rows - 1) * window.strides[0] + self._reach(0, 1)),
            site.let("band_left", patch.left * window.strides[1] - left),
            site.let("band_columns", (patch.columns - 1) * window.strides[1] + self._reach(1, 1)),
        )
        size = self._reach(0, task.most_rows) * self._reach(1, task.most_columns) * layer.inputs
        band = self.band.fill(site.scratch("band", size), needed)
        _, row, pixel, channel = band.strides
        strides = (0, as_expr(row) * window.strides[0], pixel * window.strides[1], channel)
        source = Image(band.buffer, strides, origin=band.index(0, -top, -left))
        height, width = layer.filters.shape[2:]
        loops: Loops = [(height, as_expr(row) * window.dilations[0]), (width, pixel * window.dilations[1])]
        if self.band.planes is not None:
            loops.insert(0, (layer.inputs, channel))
        elif self.groups == window.dilations[1] == 1:  # a row of the window is one run of memory
            loops[1] = (width * layer.inputs, 1)
        else:
            loops.append((self.group_inputs, 1))
        self._multiply(task, sink, source, loops, Merging.NONE)

    def _reach(self, axis: int, outputs: Dim) -> Dim:
        """How many rows or columns of the input this many of the output read."""
        window = self.layer.window
        return (
            (outputs - 1) * window.strides[axis]
            + (self.layer.filters.shape[2 + axis] - 1) * window.dilations[axis]
            + 1
        )


def _widened_groups(layer: Linear, lanes: int) -> Array:
    """The filters as [group, out, in, height, width]. Groups narrower than a vector are joined, with zeros."""
    groups = layer.window.groups
    filters = layer.filters.reshape(groups, -1, *layer.filters.shape[1:])
    joined = max(
        n for n in range(1, lanes + 1) if groups % n == 0 and (n == 1 or n * filters.shape[1] <= lanes)
    )
    if joined == 1:
        return filters
    _, outputs, inputs, *window = filters.shape
    blocks = np.zeros((groups // joined, joined, outputs, joined, inputs, *window), np.float32)
    for member in range(joined):
        blocks[:, member, :, member] = filters[member::joined]
    return blocks.reshape(-1, joined * outputs, joined * inputs, *window)
