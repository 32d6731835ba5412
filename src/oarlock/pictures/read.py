"""Decodes picture files to the pixels that OpenCV, and so Paddle's toolkits, would see."""

import io
import struct

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from oarlock.core.dtypes import Array
from oarlock.core.errors import OarlockError
from oarlock.core.files import PICTURE, recognise
from oarlock.core.limits import MAX_PICTURE_PIXELS
from oarlock.pictures.memory import check_size, pooled

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_DAMAGE = (OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error)
_BAND_PIXELS = 1 << 16


def decode_picture(content: bytes) -> Array:
    """Upright red, green and blue planes of uint8. They stay interleaved, as Pillow holds them."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as picture:
            check_size(*picture.size)
            ImageOps.exif_transpose(picture, in_place=True)
            return _pixels(_as_rgb(picture)).transpose(2, 0, 1)[:3]
    except UnidentifiedImageError:
        found = recognise(content[:512])
        found = "damaged, or of another kind" if found in (None, PICTURE) else found
        raise OarlockError(f"it is {found}; expected a picture ({', '.join(_FORMATS)})") from None
    except Image.DecompressionBombError:
        raise OarlockError(f"it has more than {MAX_PICTURE_PIXELS} pixels, which is the limit") from None
    except _DAMAGE as error:
        raise OarlockError(f"it is a cut-off or damaged picture: {error}") from None


def _pixels(picture: Image.Image) -> Array:
    """Band by band, since `tobytes` holds two further copies of what it is given."""
    width, height = picture.size
    pixels, rows = pooled((height, width, 4), np.uint8), max(_BAND_PIXELS // width, 1)
    for top in range(0, height, rows):
        band = picture.crop((0, top, width, min(top + rows, height))).tobytes("raw", "RGBX")
        pixels[top : top + rows] = np.frombuffer(band, np.uint8).reshape(-1, width, 4)
    return pixels


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise OarlockError("its pixels are floats, whose range is unknown; pass them as a .npy array")
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
        picture = Image.fromarray((np.asarray(picture).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if not picture.has_transparency_data:
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    layered = picture.convert("RGBA")
    opaque = layered.convert("RGB")
    if not (colours := opaque.getcolors(1)):
        return opaque
    # One flat ink: the drawing is all in the alpha channel, and dropping that would leave nothing.
    is_light = np.mean(colours[0][1]) > 127
    paper = Image.new("RGBA", picture.size, "black" if is_light else "white")
    return Image.alpha_composite(paper, layered).convert("RGB")
