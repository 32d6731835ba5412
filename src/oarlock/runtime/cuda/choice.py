"""Decides, when a model is loaded, which of its products go to NVIDIA's libraries, and at which sizes."""

from __future__ import annotations

import functools
import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from oarlock.backends.cuda.contract import MULTIPROCESSORS, Call, Program
from oarlock.compiler.cuda.nvrtc import cached_for_gpu
from oarlock.core.errors import OarlockError, quoted
from oarlock.core.symbolic import evaluate
from oarlock.runtime.cuda.launcher import Launcher, Size
from oarlock.runtime.cuda.trial import Trial, trial_bytes
from oarlock.runtime.cuda.vendor.libraries import installed, library_for, loaded

_MODES = ("fastest", "generated", "libraries")
_LARGEST_TRIAL = 1 << 29  # bytes of one tensor; a trial holds two
Verdicts = Sequence[tuple[int, bool]]  # an amount of work, and whether the library won at it


class Choice:
    """The verdicts are cached, so that a model runs the same kernels in every process."""

    def __init__(self, launcher: Launcher, programs: Iterable[Program]) -> None:
        self._launcher, self._mode = launcher, os.environ.get("OARLOCK_GPU_KERNELS") or _MODES[0]
        if self._mode not in _MODES:
            raise OarlockError(
                f"OARLOCK_GPU_KERNELS is {quoted(self._mode)}, but must be one of {', '.join(_MODES)}"
            )
        self._verdicts: dict[Call, Verdicts] = {}
        contests = {_kind(call): (program, call) for program in programs for call in program.products}
        wanted = dict.fromkeys(library_for(call.product) for call in contests if call.product)
        if self._mode == "libraries":
            list(map(loaded, wanted))
        elif self._mode == "fastest" and (versions := installed(wanted)):
            self._decide(contests, versions)

    def favours_library(self, call: Call, size: Size) -> bool:
        """The verdict at the nearest amount of work holds."""
        if call.product is None or not (work := _work(call, size)):
            return False
        verdicts = self._verdicts.get(_kind(call)) or [(work, self._mode == "libraries")]
        return min(verdicts, key=lambda verdict: abs(math.log(verdict[0] / work)))[1]

    def _decide(self, contests: Mapping[Call, tuple[Program, Call]], versions: Mapping[str, int]) -> None:
        def measure() -> dict[str, bytes]:
            return {"verdicts": json.dumps([self._hold(*contest) for contest in contests.values()]).encode()}

        device = self._launcher.device
        questions = [(kind, program.typical_sizes) for kind, (program, _) in contests.items()]
        key = questions, device.name, device.multiprocessors, versions
        try:
            answers = json.loads(bytes(cached_for_gpu(key, device.capability, measure)["verdicts"]))
        except OarlockError as error:  # as when memory is short; the next load tries again
            warnings.warn(
                f"Oarlock uses only its own kernels, since it could not time NVIDIA's: {error}", stacklevel=1
            )
        else:
            self._verdicts = dict(zip(contests, answers, strict=True))

    def _hold(self, program: Program, call: Call) -> Verdicts:
        assert call.product is not None
        verdicts: dict[int, bool] = {}
        machine = {str(MULTIPROCESSORS.name): self._launcher.device.multiprocessors}
        for sizes in program.typical_sizes:
            size = functools.partial(evaluate, values={**sizes, **machine})
            work = _work(call, size)
            if work <= 0 or work in verdicts or trial_bytes(program, call, size) > _LARGEST_TRIAL:
                continue
            trial = Trial(self._launcher, program, call, size)
            if not trial.is_declined and not trial.agrees():
                warnings.warn(
                    f"{library_for(call.product).title} and Oarlock disagree on a product of shape "
                    f"{list(map(size, call.product.result.shape))}, so Oarlock's kernel is used",
                    stacklevel=1,
                )
                return []
            verdicts[work] = not trial.is_declined and trial.library_wins()
            del trial  # or its memory would be held beside the next one's
        return list(verdicts.items())


def _kind(call: Call) -> Call:
    """Layers that differ only in their weights share a verdict."""
    return replace(call, pointers=())


def _work(call: Call, size: Size) -> int:
    assert call.product is not None
    right = call.product.right.shape
    depth = right[1:] if call.product.window else right[1:2]
    return math.prod(map(size, (*call.product.result.shape, *depth)))
