"""Where values lie, and where it would save a copy to put them.

A part of a concatenation is best written straight into its slice, and a result into the caller's tensor. Such
a wish travels backwards through transposes and reshapes to the kernel that can grant it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from oarlock.core.symbolic import Dim
from oarlock.graph.graph import Node, Value
from oarlock.graph.types import TensorType
from oarlock.graph.view import View
from oarlock.ops.movement import Concat, Reshape, Slice, Transpose
from oarlock.passes.fusion import Group
from oarlock.passes.layout import inverse
from oarlock.passes.rewriter import made_by, sources


@dataclass(eq=False)
class Storage:
    """A dense block of memory. `position` is the number of an argument, or the byte offset in the weights."""

    type: TensorType
    kind: Literal["arena", "argument", "weights", "scratch"] = "arena"
    position: int = 0

    @property
    def nbytes(self) -> Dim:
        return self.type.size * self.type.dtype.itemsize


@dataclass(frozen=True)
class Location:
    storage: Storage
    view: View

    @classmethod
    def whole(cls, storage: Storage) -> Location:
        return cls(storage, View.dense(storage.type.shape))

    @property
    def is_contiguous(self) -> bool:
        """Whether the last axis can be read in vectors."""
        return not self.view.shape or self.view.shape[-1] == 1 or self.view.strides[-1] == 1


class Homes:
    """The wished-for locations of one block's values. Each wish has a claimant: a node's input, or a result."""

    def __init__(
        self, groups: Sequence[Group], results: Sequence[Value], targets: Sequence[Location]
    ) -> None:
        self.locations: dict[Value, Location] = {}
        self.granted: set[Value] = set()
        self._claimants: dict[Value, tuple[Node | None, int]] = {}
        for index, (value, target) in enumerate(zip(results, targets, strict=True)):
            self._wish(value, target, None, index)
        for group in reversed(groups):
            self._pass_on(group.nodes[-1])

    def is_in_place(self, value: Value, claimant: Node | None, index: int = 0) -> bool:
        """Whether `value` already lies where this claimant wants it."""
        return value in self.granted and self.is_claimed_by(value, claimant, index)

    def is_claimed_by(self, value: Value, claimant: Node | None, index: int = 0) -> bool:
        return self._claimants.get(value) == (claimant, index)

    def slices(self, concat: Node) -> list[Location]:
        assert isinstance(concat.op, Concat)
        whole, axis, slices = self.locations[concat.output], concat.op.axis, []
        start: Dim = 0
        for part in concat.inputs:
            view = Slice(axis, start, part.shape[axis]).view(whole.view)
            slices.append(Location(whole.storage, replace(view, shape=part.shape)))
            start += part.shape[axis]
        return slices

    def _wish(self, value: Value, location: Location, claimant: Node | None, index: int = 0) -> None:
        if value not in self.locations:
            self.locations[value] = Location(location.storage, replace(location.view, shape=value.shape))
            self._claimants[value] = claimant, index

    def _pass_on(self, node: Node) -> None:
        if not isinstance(node.op, Concat | Transpose | Reshape):
            return
        if node.output not in self.locations and (isinstance(node.op, Concat) or _gathers(node)):
            self.locations[node.output] = Location.whole(Storage(node.output.type))
        home = self.locations.get(node.output)
        if home is None:
            return
        if isinstance(node.op, Concat):
            for index, (part, target) in enumerate(zip(node.inputs, self.slices(node), strict=True)):
                self._wish(part, target, node, index)
            return
        (x,) = node.inputs
        view = (
            home.view.reshape(x.shape)
            if isinstance(node.op, Reshape)
            else home.view.transpose(inverse(node.op.order))
        )
        if view is not None:
            self._wish(x, Location(home.storage, view), node)


def _gathers(node: Node) -> bool:
    """Whether `node` is a reshape of a transposed value that no view can express."""
    transpose = made_by(node.inputs[0], Transpose)
    if transpose is None or not isinstance(node.op, Reshape):
        return False
    return node.op.view(transpose.view(View.dense(sources(node.inputs[0])[0].shape))) is None
