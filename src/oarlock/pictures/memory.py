"""Room for pictures: how large one may be, and where its arrays come from."""

from oarlock.core.dtypes import Array
from oarlock.core.errors import OarlockError
from oarlock.core.limits import MAX_PICTURE_PIXELS
from oarlock.core.tensor import empty


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PICTURE_PIXELS:
        raise OarlockError(f"a picture of {width}x{height} is past the limit of {MAX_PICTURE_PIXELS} pixels")


def pooled(shape: tuple[int, ...], dtype: type) -> Array:
    """`malloc` would give a picture's pages back to the system, and faulting them in again outlasts decoding."""
    return empty(shape, dtype).numpy()
