"""Packs buffers into one arena, from their lifetimes.

Sizes are symbolic, so the plan holds no offsets. It fixes who lies below whom, from a packing of typical sizes;
for any real sizes, a buffer then starts where the highest of those below it ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.core.symbolic import Dim, Sym, evaluate

_TYPICAL_SIZE = 384


@dataclass
class Lifetime:
    """A buffer that is in use from step `first` to step `last`, both included."""

    nbytes: Dim
    first: int
    last: int


def stacking(buffers: Sequence[Lifetime]) -> list[tuple[int, list[int]]]:
    """The buffers' numbers from the bottom up, each with those that it must lie above."""
    known = {nbytes: typical(nbytes) for nbytes in {buffer.nbytes for buffer in buffers}}
    sizes, rivals = [known[buffer.nbytes] for buffer in buffers], _rivals(buffers)
    offsets: dict[int, int] = {}
    for index in sorted(range(len(buffers)), key=lambda index: -sizes[index]):
        offset = 0
        for start, size in sorted(
            (offsets[rival], sizes[rival]) for rival in rivals[index] if rival in offsets
        ):
            if offset + sizes[index] <= start:
                break
            offset = max(offset, start + size)
        offsets[index] = offset
    return [
        (index, [rival for rival in rivals[index] if offsets[rival] < offsets[index]])
        for index in sorted(offsets, key=offsets.__getitem__)
    ]


def typical(size: Dim) -> int:
    """A guess at a size, for choices that only affect speed. Never 0, so that rivals never get one offset."""
    names = size.symbols if isinstance(size, Sym) else ()
    # Batches and thread counts are small beside heights and widths.
    return max(1, evaluate(size, {n: 2 if n.endswith((".0", "threads")) else _TYPICAL_SIZE for n in names}))


def _rivals(buffers: Sequence[Lifetime]) -> list[list[int]]:
    """For each buffer, the others that are alive at the same time."""
    rivals: list[list[int]] = [[] for _ in buffers]
    alive: list[int] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        alive = [other for other in alive if buffers[other].last >= buffers[index].first]
        for other in alive:
            rivals[other].append(index)
        rivals[index] += alive
        alive.append(index)
    return rivals
