"""Non-maximum suppression. Boxes are rows of (left, top, right, bottom).

`pixel` is 1 where coordinates count whole pixels, so that a box includes its last one, and 0 otherwise.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from oarlock.graph.guards import require, require_equal, unknown_size
from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, TensorType
from oarlock.ops.base import require_rank
from oarlock.ops.indexed import float_dtype
from oarlock.ops.ragged import sequence_count

_BATCH = 128  # candidates that are compared with each other at once
_FIRST_SORT = 1024  # candidates that are sorted before it is known whether more are needed


class _Selection(Op):
    """Picks pairs of a box and a class in each image.

    The inputs are `boxes` [rows, 1 or classes, 4], `scores` [rows, classes], and the offsets of each image's rows.
    The outputs are the row, the class and the final score of each pick, and the offsets of each image's picks.
    """

    def pick(self, boxes: Array, scores: Array) -> tuple[Array, Array, Array]:
        """For one image, whose `scores` are [classes, rows] and `boxes` [classes, rows, 4]."""
        raise NotImplementedError

    def infer(self, boxes: TensorType, scores: TensorType, offsets: TensorType) -> tuple[TensorType, ...]:
        float_dtype(boxes, scores)
        require_rank(boxes, 3, "the boxes")
        require_rank(scores, 2, "the scores")
        require_equal(boxes.shape[2], 4, "the coordinates of a box and four")
        require_equal(boxes.shape[0], scores.shape[0], "the numbers of boxes and of scores")
        if boxes.shape[1] != 1:
            require_equal(boxes.shape[1], scores.shape[1], "the classes of the boxes and of the scores")
        sequence_count(offsets)
        picks = offsets.with_shape((unknown_size("boxes"),))
        return picks, picks, picks.with_dtype(scores.dtype), offsets

    def reference(self, boxes: Array, scores: Array, offsets: Array) -> tuple[Array, ...]:
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, scores.dtype))]
        for start, stop in pairwise(offsets):
            rows, labels, values = self.pick(boxes[start:stop].swapaxes(0, 1), scores[start:stop].T)
            found.append((rows + start, labels, values))
        return (
            *map(np.concatenate, zip(*found, strict=True)),
            np.cumsum([len(rows) for rows, _, _ in found]),
        )


@op("greedy_nms")
class GreedyNms(_Selection):
    """From the best score down, a box stays unless one of its class that stayed overlaps it by over `threshold`.

    The first wins a tie. A negative limit is none.
    """

    threshold: float
    pixel: int
    score_threshold: float | None = None
    class_limit: int = -1  # of candidates
    image_limit: int = -1  # of picks
    background: int = -1
    decay: float = 1  # of a class's threshold with each pick, while it is over a half
    order: Literal["score", "class", "class and row"] = "score"  # of the picks of an image

    def infer(self, boxes: TensorType, scores: TensorType, offsets: TensorType) -> tuple[TensorType, ...]:
        require(
            self.threshold >= 0, f"the threshold of overlap is {self.threshold}, but must not be negative"
        )
        return super().infer(boxes, scores, offsets)

    def pick(self, boxes: Array, scores: Array) -> tuple[Array, Array, Array]:
        """Classes go together, so that the search ends with the last pick, however many candidates are left."""
        limit = self.image_limit if self.image_limit >= 0 else scores.size
        thresholds = defaultdict(lambda: np.float32(self.threshold))
        labels = rows = np.empty(0, np.int64)
        for new_labels, new_rows in self._batches(scores):
            if len(rows) >= limit:
                break
            old = len(rows)
            labels, rows = np.append(labels, new_labels), np.append(rows, new_rows)
            corners = np.ascontiguousarray(boxes[labels, rows].T)
            overlaps = _overlaps(corners, corners[:, old:], self.pixel, labels[:, None] == new_labels)
            worst, stays = overlaps[:old].max(0, initial=0), list(range(old))
            for i, label in enumerate(new_labels.tolist()):
                if worst[i] <= thresholds[label]:
                    stays.append(old + i)
                    np.maximum(worst, overlaps[old + i], out=worst)
                    if self.decay < 1 and thresholds[label] > 0.5:
                        thresholds[label] *= np.float32(self.decay)
            labels, rows = labels[stays[:limit]], rows[stays[:limit]]
        if self.order != "score":
            order = np.lexsort((labels,) if self.order == "class" else (rows, labels))
            labels, rows = labels[order], rows[order]
        return rows, labels, scores[labels, rows]

    def _batches(self, scores: Array) -> Iterator[tuple[Array, Array]]:
        """The classes and rows of the candidates, best first. They are sorted only as far as they are read."""
        passes = ~np.isnan(scores) if self.score_threshold is None else scores > self.score_threshold
        if 0 <= self.background < len(scores):
            passes[self.background] = False
        waiting, seen, size = np.flatnonzero(passes), np.zeros(len(scores), np.int64), _FIRST_SORT
        values = scores.ravel()[waiting]
        while len(waiting):
            is_next = values >= (np.partition(values, -size)[-size] if len(values) > size else -np.inf)
            labels, rows = np.divmod(
                waiting[is_next][np.argsort(-values[is_next], kind="stable")], scores.shape[1]
            )
            if self.class_limit >= 0:
                has_room = seen[labels] + _earlier_equals(labels) < self.class_limit
                seen += np.bincount(labels, minlength=len(seen))
                labels, rows = labels[has_room], rows[has_room]
            for start in range(0, len(rows), _BATCH):
                yield labels[start : start + _BATCH], rows[start : start + _BATCH]
            if self.class_limit >= 0:
                is_next |= (seen >= self.class_limit)[waiting // scores.shape[1]]
            waiting, values, size = waiting[~is_next], values[~is_next], size * 8


@op("matrix_nms")
class MatrixNms(_Selection):
    """Scores decay with the overlap of better boxes of their class: linearly, or with a `sigma` as a Gaussian."""

    pixel: int
    score_threshold: float
    final_threshold: float
    class_limit: int
    image_limit: int
    background: int
    sigma: float | None

    def pick(self, boxes: Array, scores: Array) -> tuple[Array, Array, Array]:
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, scores.dtype))]
        passes = scores > self.score_threshold
        for label in np.flatnonzero(passes.any(1)):
            if label != self.background:
                rows = np.flatnonzero(passes[label])
                rows = _best(rows, scores[label, rows], self.class_limit)
                found.append(
                    (rows, np.full_like(rows, label), scores[label, rows] * self._decay(boxes[label, rows]))
                )
        rows, labels, values = map(np.concatenate, zip(*found, strict=True))
        (kept,) = np.nonzero(values > self.final_threshold)
        kept = _best(kept, values[kept], self.image_limit)
        return rows[kept], labels[kept], values[kept]

    def _decay(self, boxes: Array) -> Array:
        corners, is_better = np.ascontiguousarray(boxes.T), ~np.tri(len(boxes), dtype=bool)
        overlaps = _overlaps(corners, corners, self.pixel, is_better)
        own = overlaps.max(0, initial=0)[:, None]  # a box that is itself covered suppresses less
        if self.sigma is None:
            return np.asarray(np.fmin.reduce((1 - overlaps) / (1 - own), 0, where=is_better, initial=1))
        return np.asarray(
            np.exp(np.fmin.reduce((own**2 - overlaps**2) * self.sigma, 0, where=is_better, initial=0))
        )


def _best(items: Array, scores: Array, limit: int) -> Array:
    return items[np.argsort(-scores, kind="stable")[: limit if limit >= 0 else None]]


def _earlier_equals(labels: Array) -> Array:
    """How often each label has come before."""
    order = np.argsort(labels, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return counts


def _overlaps(a: Array, b: Array, pixel: int, wanted: Array) -> Array:
    """Intersection over union of the `wanted` pairs of boxes, given as [4, count]. The other pairs get 0."""
    touching = wanted & (b[0] <= a[2, :, None]) & (b[2] >= a[0, :, None])
    touching &= (b[1] <= a[3, :, None]) & (b[3] >= a[1, :, None])
    pairs = np.flatnonzero(touching)
    i, j = np.divmod(pairs, b.shape[1])
    first, second = a.take(i, 1), b.take(j, 1)
    width, height = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]) + pixel
    shared, overlaps = width * height, np.zeros(touching.shape, a.dtype)
    overlaps.ravel()[pairs] = shared / (_areas(a, pixel)[i] + _areas(b, pixel)[j] - shared)
    return overlaps


def _areas(boxes: Array, pixel: int) -> Array:
    width, height = boxes[2:] - boxes[:2]
    return np.where((width < 0) | (height < 0), 0, (width + pixel) * (height + pixel))
