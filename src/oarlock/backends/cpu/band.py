"""Gathers a convolution's input for one patch into scratch, with zeros where it lies outside the image.

Whatever elementwise ops, upsampling and concatenation lead up to that input happen on the way, so their
results never exist in full.
"""

from __future__ import annotations

from oarlock.backends.cpu.images import Image, Merging, Patch
from oarlock.backends.cpu.stage import Lookahead, MapStage
from oarlock.backends.site import Site
from oarlock.compiler.buffer import Buffer
from oarlock.compiler.expr import Const, Expr, Operand
from oarlock.compiler.maths import clamp, minimum
from oarlock.graph.graph import Value
from oarlock.passes.fusion import Group


class Band:
    """A source whose channels lie in separate planes, as a model's first input does, keeps that layout."""

    def __init__(self, site: Site, x: Value, feed: Group | None, allow_planes: bool = False) -> None:
        self.site, self.shape = site, x.shape
        channels = x.shape[3]
        assert isinstance(channels, int)
        self.channels = channels
        self.planes: Image | None = None
        if allow_planes and feed is None and channels < site.lanes:
            source = site.read(x)
            if source.strides[2] == 1:
                self.planes = Image.of(source, x.shape)
        if self.planes is not None:
            self.parts = []
        elif feed is not None and feed.is_concat:
            self.parts = [MapStage.of(site, part, feed.feeds.get(part)) for part in feed.nodes[0].inputs]
        else:
            self.parts = [MapStage.of(site, x, feed)]

    def lookahead(self, window: Patch) -> Lookahead | None:
        return next(filter(None, (part.lookahead(window) for part in self.parts)), None)

    def fill(self, buffer: Buffer, window: Patch) -> Image:
        """`window` is in the input's coordinates, and may reach outside it. So is the image that results."""
        site, (_, height, width, _) = self.site, self.shape
        if self.planes is None:
            band = Image.holding(buffer, window, self.channels)
        else:
            origin = -(window.top * window.columns + window.left)
            band = Image(buffer, (0, window.columns, 1, window.rows * window.columns), Merging.NONE, origin)
        right = site.let("right", window.left + window.columns)
        first = site.let("first", clamp(0, window.left, right))
        stop = site.let("stop", clamp(width, first, right))
        planes = site.range(1 if self.planes is None else self.channels, name="plane")
        with planes as plane, site.range(window.top, window.top + window.rows, name="y") as y:
            with site.if_((y >= 0) & (y < height)):
                self._clear(band, y, window.left, first, plane)
                self._copy(band, window.image, y, first, stop, plane)
                self._clear(band, y, stop, right, plane)
            with site.else_():
                self._clear(band, y, window.left, right, plane)
        return band

    def _copy(self, band: Image, n: Operand, y: Expr, first: Expr, stop: Expr, plane: Expr) -> None:
        site, lanes = self.site, self.site.lanes
        if self.planes is not None:
            with site.range(first, stop, step=lanes, name="x") as x:
                count = site.let("count", minimum(stop - x, lanes))
                pixels = self.planes.buffer.load(self.planes.index(n, y, x, plane), lanes, count)
                site.store(band.buffer, band.index(n, y, x, plane), pixels, count)
        channel = 0
        for part in self.parts:
            part.emit_line(band.from_channel(channel), n, y, first, site.let("length", stop - first))
            channel += int(part.shape[3])  # type: ignore[arg-type]

    def _clear(self, band: Image, y: Expr, first: Expr, stop: Expr, plane: Expr) -> None:
        site, lanes = self.site, self.site.lanes
        start = site.alias("margin", band.address(0, y, first, plane))
        length = site.let("margin_length", (stop - first) * band.strides[2])
        with site.outlined("clear"), site.range(length, step=lanes) as i:
            site.store(start, i, Const(0, start.element_type.with_lanes(lanes)), minimum(length - i, lanes))
