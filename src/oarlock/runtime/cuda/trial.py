"""Runs one product both ways on noise: does the library agree with the generated kernel, and is it faster?"""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from oarlock.backends.cuda.contract import Call, Program
from oarlock.core.device import Direction
from oarlock.core.dtypes import Array
from oarlock.core.tensor import Tensor, empty
from oarlock.devices.cuda import CudaDevice
from oarlock.devices.cuda_launch import KernelGraph, Step
from oarlock.runtime.cuda.launcher import Launcher, Size

REPEATS, ROUNDS = 8, 3  # launches in one graph, as they follow each other in a model; and timings of that
_NOISE_VALUES = 100_003  # a prime, so that no two rows are alike
_COMPARED_VALUES = 1 << 16  # at each end of the result
_AGREEING = 0.99  # of them; an epilogue may jump, as a comparison does


class Trial:
    """The weights are the model's. All other inputs lie in one block of noise."""

    def __init__(self, launcher: Launcher, program: Program, call: Call, size: Size) -> None:
        assert call.product is not None
        self._device, self._product, self._size = launcher.device, call.product, size
        nbytes = trial_bytes(program, call, size)
        self._noise, self._output = _noise(self._device, nbytes), empty(nbytes, np.uint8, self._device.place)
        starts = [launcher.weights if pointer.buffer is None else self._noise for pointer in call.pointers]
        starts[call.product.result.pointer] = self._output
        addresses = [
            s.data_ptr + size(pointer.offset) for s, pointer in zip(starts, call.pointers, strict=True)
        ]
        self._has_finish = call.finish is not None
        self._result = addresses[call.product.result.pointer]
        self._generated = launcher.generated(call, size, addresses)
        self._library = launcher.by_library(call, size, addresses)

    @property
    def is_declined(self) -> bool:
        return not self._library

    def library_wins(self) -> bool:
        return self._seconds(self._library) <= self._seconds(self._generated)

    def agrees(self) -> bool:
        """The tolerance for float32 is one that TF32 does not meet."""
        ours, theirs = self._ends_of_result(self._generated), self._ends_of_result(self._library)
        if not self._has_finish and (np.isnan(theirs) & ~np.isnan(ours)).any():
            return False
        is_written = ~(np.isnan(ours) & np.isnan(theirs))
        tolerance = 1e-4 if self._product.precision == "float32" else 3e-2
        typical = np.quantile(abs(ours[np.isfinite(ours) & (ours != 0)]).tolist() or [1.0], 0.9)
        is_close = np.isclose(theirs, ours, rtol=tolerance, atol=tolerance * typical)
        return bool(is_close.sum() >= _AGREEING * is_written.sum())

    def _seconds(self, steps: Sequence[Step]) -> float:
        graph, times = KernelGraph(self._device, [*steps] * REPEATS), []
        for _ in range(ROUNDS):
            self._device.wait()
            started = time.perf_counter()
            graph.launch()
            self._device.wait()
            times.append(time.perf_counter() - started)
        return min(times)

    def _ends_of_result(self, steps: Sequence[Step]) -> Array:
        """It starts as NaN, so what is left out shows, and so does reading it."""
        device = self._device
        device.fill(self._output.data_ptr, 0xFF, self._output.nbytes)
        KernelGraph(device, steps).launch()
        span = self._size(self._product.result.span)
        ends = np.empty((2, min(span, _COMPARED_VALUES)), np.float32)
        for end, first in zip(ends, (0, span - ends.shape[1]), strict=True):
            device.copy(end.ctypes.data, self._result + 4 * first, end.nbytes, Direction.TO_HOST)
        return ends


def trial_bytes(program: Program, call: Call, size: Size) -> int:
    return max(size(program.buffer_bytes[p.buffer]) for p in call.pointers if p.buffer is not None)


def _noise(device: CudaDevice, nbytes: int) -> Tensor:
    block = empty(nbytes, np.uint8, device.place)
    values = np.random.default_rng(0).standard_normal(_NOISE_VALUES, np.float32)
    filled = min(values.nbytes, nbytes)
    device.copy(block.data_ptr, values.ctypes.data, filled, Direction.TO_DEVICE)
    while filled < nbytes:
        device.copy(
            block.data_ptr + filled, block.data_ptr, min(filled, nbytes - filled), Direction.ON_DEVICE
        )
        filled *= 2
    return block
