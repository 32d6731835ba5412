"""How a picture becomes the inputs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from oarlock.core.dtypes import Array
from oarlock.core.errors import OarlockError, quoted
from oarlock.pictures.steps import Normalise, ScaleTo, Scaling, Step
from oarlock.runtime.model import TensorSpec

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass
class Recipe:
    """The model's input decides the layout, and whether the picture is grey."""

    picture: TensorSpec
    colours: str = "rgb"
    steps: list[Step] = field(default_factory=list)

    @classmethod
    def for_model(cls, inputs: Sequence[TensorSpec]) -> "Recipe":
        pictures = [spec for spec in inputs if len(spec.shape) == 4]
        if len(pictures) != 1:
            found = ", ".join(f"{quoted(spec.name)} {list(spec.shape)}" for spec in inputs) or "none"
            raise OarlockError(
                f"A picture needs a model with one input of rank 4, but its inputs are {found}"
            )
        return cls(pictures[0])

    @property
    def channels_last(self) -> bool:
        return self.picture.shape[1] not in (1, 3) and self.picture.shape[3] in (1, 3)

    @property
    def declared(self) -> tuple[int | None, ...]:
        """Channels, height and width, where the model fixes them."""
        sizes = [self.picture.shape[axis] for axis in ((3, 1, 2) if self.channels_last else (1, 2, 3))]
        return tuple(size if size > 0 else None for size in sizes)

    def prepare(self, planes: Array) -> dict[str, Array]:
        """A batch of one picture, and the two inputs by which PaddleDetection's models learn its size."""
        if self.declared[0] == 1:
            planes = np.rint(np.tensordot(_GREY_WEIGHTS, planes, 1))[None].astype(np.uint8)
        elif self.colours == "bgr":
            planes = planes[::-1]
        original = scaled = planes.shape[1:]
        for step in self.steps:
            planes = step(planes)
            scaled = planes.shape[1:] if isinstance(step, Scaling) else scaled
        pixels = planes.transpose(1, 2, 0) if self.channels_last else planes
        return {
            "im_shape": np.array([scaled], np.float32),
            "scale_factor": np.divide([scaled], original).astype(np.float32),
            self.picture.name: np.ascontiguousarray(pixels[None], self.picture.dtype),
        }


@dataclass(frozen=True)
class Directions:
    """A recipe for a model that brings none. What is left out changes nothing, but the scale is 1/255."""

    size: tuple[int | None, int | None] | None = None  # width and height
    multiple: int | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False

    def fill(self, recipe: Recipe) -> Recipe:
        recipe.colours = "bgr" if self.bgr else "rgb"
        _, height, width = recipe.declared
        recipe.steps.append(ScaleTo(*(self.size or (width, height)), multiple=self.multiple or 1))
        if recipe.picture.dtype != np.uint8:
            recipe.steps.append(Normalise(self.scale or 1 / 255, self.mean or (0.0,), self.std or (1.0,)))
        return recipe
