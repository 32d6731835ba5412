"""The names of the machines that a model can be compiled for ahead of time, as `x86_64-linux-avx2`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from oarlock.compiler.target import X86_LEVELS, Target
from oarlock.core.errors import OarlockError, quoted

_USUAL_LEVELS = ("avx2", "avx512")
_NAME = re.compile(
    r"(?:(?P<machine>x86[-_]64|amd64|aarch64|arm64)-)?"
    r"(?:(?P<system>linux|darwin)-(?:gnu-)?)?"
    rf"(?:(?P<level>{'|'.join(X86_LEVELS)})-)?"
)


def target_name(target: Target) -> str:
    level = [name for name, features in X86_LEVELS.items() if target.features.issuperset(features)][-1]
    return f"{target.machine}-{target.os}" + f"-{level}" * (target.arch == "x86")


def runnable_targets() -> list[Target]:
    """What this CPU can run, the best first."""
    host = Target.host()
    if host.arch != "x86":
        return [host]
    levels = [Target("x86", host.bits, host.os, level) for level in reversed(X86_LEVELS)]
    return [target for target in levels if target.runs_here]


def parse_targets(names: Sequence[str]) -> list[Target]:
    """Each text holds names with commas between. With none, the usual levels of this machine's architecture."""
    words = [word.strip().lower() for text in names for word in text.split(",")]
    if not words:
        host = Target.host()
        return _usual(host.arch, host.bits, host.os)
    return list(dict.fromkeys(target for word in words for target in _parse(word)))


def _parse(word: str) -> list[Target]:
    if word in ("host", "native"):
        return runnable_targets()[:1]
    match = _NAME.fullmatch(word.replace("avx-512", "avx512") + "-")
    is_arm = bool(match and match["machine"] in ("aarch64", "arm64"))
    if not match or not (match["machine"] or match["level"]) or (is_arm and match["level"]):
        raise OarlockError(
            f"The target {quoted(word)} is none of host, {', '.join(X86_LEVELS)}, x86_64 or aarch64, "
            "nor a full name such as x86_64-linux-avx2"
        )
    arch, host = "arm" if is_arm else "x86", Target.host()
    system = match["system"] or (host.os if arch == host.arch else "linux")
    return [Target(arch, 64, system, match["level"])] if match["level"] else _usual(arch, 64, system)


def _usual(arch: str, bits: int, system: str) -> list[Target]:
    if arch == "x86":
        return [Target(arch, bits, system, level) for level in _USUAL_LEVELS]
    return [Target(arch, bits, system)]
