"""`paddle.device`. The stand-in answers as a GPU build of Paddle would wherever Oarlock can open a CUDA GPU."""

import functools
import itertools
from dataclasses import dataclass

from oarlock.compat.errors import InvalidArgumentError, raising
from oarlock.core.device import get_device as open_device
from oarlock.core.errors import OarlockError
from oarlock.core.place import Place


@dataclass(frozen=True)
class CPUPlace:
    pass


@dataclass(frozen=True)
class CUDAPlace:
    device_id: int


def _opens(place: str) -> bool:
    try:
        open_device(place)
    except OarlockError:
        return False
    return True


@functools.cache
def device_count() -> int:
    return next(number for number in itertools.count() if not _opens(f"cuda:{number}"))


def is_compiled_with_cuda() -> bool:
    return _opens("cuda:0")


def is_never_compiled_with(*device_type: str) -> bool:
    return False


_chosen: Place | None = None


def set_device(device: str) -> CPUPlace | CUDAPlace:
    """Sets what `get_device` says. As in Paddle, a predictor's device comes from its Config alone."""
    global _chosen
    with raising(InvalidArgumentError):
        place = Place(device)
        if place.kind not in ("cpu", "cuda"):
            raise OarlockError(f"Oarlock runs models on 'cpu' and 'gpu', not on '{place}'")
        open_device(place)
    _chosen = place
    return CPUPlace() if place == "cpu" else CUDAPlace(place.device_id)


def get_device() -> str:
    place = _chosen or Place("cuda:0" if is_compiled_with_cuda() else "cpu")
    return place.replace("cuda", "gpu")
