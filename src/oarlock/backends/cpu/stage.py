"""A stage computes one group's result for a patch of pixels. Stages chain through scratch that stays in L2."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.cpu.epilogue import Epilogue
from oarlock.backends.cpu.images import Image, Merging, Patch, as_image_shape
from oarlock.backends.site import Site
from oarlock.compiler.expr import Expr, Operand, select
from oarlock.core.symbolic import Dim
from oarlock.graph.graph import Value
from oarlock.passes.fusion import Group

CACHED_WEIGHT_BYTES = 400_000  # more than this do not stay in a 1 MB L2 beside the patch


@dataclass(frozen=True)
class Task:
    """A patch, the most rows and columns that any patch has, and which of the last stage's panels to compute."""

    patch: Patch
    most_rows: Dim
    most_columns: Dim
    panels: tuple[Operand, Operand] | None = None


class Stage:
    is_spatial = False  # whether it, or a stage that feeds it, reads neighbouring pixels
    grain = 1  # patches start at multiples of this, in both directions
    least_rows = 1  # for a patch to be worth its halo
    most_pixels: int | None = None
    pixel_bytes = 0  # that should stay in the cache while a patch is worked on
    weight_bytes = 0
    panel_count = 1
    shares_patches = False  # whether threads may split a patch by panels; each then prepares its input again

    def __init__(self, site: Site, epilogue: Epilogue) -> None:
        self.site, self.epilogue = site, epilogue
        self.shape = as_image_shape(epilogue.result.shape)
        self.merging = epilogue.merging

    def emit(self, task: Task, sink: Image) -> None:
        raise NotImplementedError


def epilogue_of(site: Site, group: Group) -> Epilogue:
    return Epilogue(site, group.nodes, group.outputs[0], group.anchor.output if group.anchor else None)


class MapStage(Stage):
    """Elementwise ops alone, or a plain copy. The channels are static."""

    @classmethod
    def of(cls, site: Site, value: Value, group: Group | None) -> MapStage:
        return cls(site, Epilogue(site, group.nodes if group else [], value))

    def emit(self, task: Task, sink: Image) -> None:
        patch = task.patch
        with self.site.range(patch.top, patch.top + patch.rows, name="y") as y:
            self.emit_line(sink, patch.image, y, patch.left, patch.columns)

    def emit_line(self, sink: Image, n: Operand, y: Operand, left: Operand, columns: Expr) -> None:
        site, channels = self.site, self.shape[3]
        assert isinstance(channels, int)
        whole = channels - channels % site.lanes
        line = self.epilogue.line(sink, n, y, left)
        with site.range(columns, name="x") as x:
            with site.range(whole, step=site.lanes, name="c") as c:
                line.finish([None], x, c)
            if whole < channels:
                line.finish([None], x, whole, channels - whole)


def merged_lines(site: Site, patch: Patch, width: Dim, merging: Merging) -> tuple[Expr, Expr]:
    """How many runs of pixels the patch consists of, and the length of each."""
    if merging < Merging.LINES:
        return patch.rows, patch.columns
    is_whole = patch.columns == width
    return site.let("runs", select(is_whole, 1, patch.rows)), site.let(
        "run", select(is_whole, patch.rows, 1) * patch.columns
    )
