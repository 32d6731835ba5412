"""Where a tensor's memory is."""

import re
from typing import Self

from oarlock.core.errors import OarlockError, quoted, suggestion

ENTRY_POINT_GROUP = "oarlock.devices"

# Spelled as entry points, but known without reading the metadata of every installed package.
_BUILT_IN_DEVICES = {
    "cpu": "oarlock.devices.cpu:CpuDevice",
    "cuda": "oarlock.devices.cuda:CudaDevice",
    "cuda_pinned": "oarlock.devices.cuda:PinnedDevice",
    "xpu": "oarlock.devices.xpu:XpuDevice",
}
_ALIASES = {"gpu": "cuda", "gpu_pinned": "cuda_pinned"}
_UNNUMBERED = ("cpu", "cuda_pinned")
_SPELLING = re.compile(r"([a-z][a-z0-9_]*)(?::([0-9]{1,6}))?")


def device_class_path(kind: str) -> str:
    """The `module:Class` that implements a kind of device."""
    if kind in _BUILT_IN_DEVICES:
        return _BUILT_IN_DEVICES[kind]
    from importlib.metadata import entry_points

    installed = {
        entry.name: f"{entry.module}:{entry.attr}" for entry in entry_points(group=ENTRY_POINT_GROUP)
    }
    if kind not in installed:
        kinds = [*_BUILT_IN_DEVICES, *installed]
        advice = suggestion(kind, kinds)
        raise OarlockError(f"There is no device called {quoted(kind)}; there are {', '.join(kinds)}.{advice}")
    return installed[kind]


class Place(str):
    """A kind of device and its number: `Place("cuda:0")` or `Place("cuda", 0)`.

    A place is the string of its standard spelling, so `Place("gpu") == "cuda:0"`. Naming one opens no device.
    """

    __slots__ = ()

    def __new__(cls, name: str = "cpu", device_id: int | None = None) -> Self:
        text = name if device_id is None else f"{name}:{device_id}"
        match = _SPELLING.fullmatch(text.strip().lower()) if isinstance(text, str) else None
        if match is None:
            raise OarlockError(f'{quoted(text)} is not a place; write one like "cpu", "cuda:0" or "xpu:1"')
        kind, number = _ALIASES.get(match[1], match[1]), int(match[2] or 0)
        device_class_path(kind)
        if kind in _UNNUMBERED and number:
            raise OarlockError(f'{quoted(text)} is not a place: there is only one "{kind}"')
        return super().__new__(cls, kind if kind in _UNNUMBERED else f"{kind}:{number}")

    @property
    def kind(self) -> str:
        return self.partition(":")[0]

    @property
    def device_id(self) -> int:
        return int(self.partition(":")[2] or 0)

    def __repr__(self) -> str:
        return f"Place({super().__repr__()})"


CPU = Place("cpu")

_parsed: dict[str, Place] = {}


def as_place(place: str) -> Place:
    """`Place(place)`, without parsing a spelling twice."""
    try:
        return _parsed[place]
    except (KeyError, TypeError):
        parsed = Place(place)
        return _parsed.setdefault(place, parsed)
