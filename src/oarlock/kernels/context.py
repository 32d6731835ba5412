"""Where a kernel runs."""

from typing import Any

from oarlock.core.allocator import Allocator
from oarlock.core.device import get_device
from oarlock.core.metadata import ShapeLike
from oarlock.core.tensor import Tensor, empty


class Context:
    """A place, the allocator of outputs and scratch there, and the stream that work is queued on."""

    def __init__(self, place: str = "cpu", allocator: Allocator | None = None) -> None:
        self._device = get_device(place)
        self.place = self._device.place
        self.allocator = allocator

    @property
    def stream(self) -> Any:
        return self._device.stream

    def empty(self, shape: ShapeLike, dtype: Any = "float32", layout: str = "NCHW") -> Tensor:
        return empty(shape, dtype, self.place, layout, self.allocator)

    def __repr__(self) -> str:
        return f"Context('{self.place}', allocator={self.allocator!r})"
