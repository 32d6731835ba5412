"""Guesses at the sizes that a model will be run on."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from oarlock.core.symbolic import evaluate
from oarlock.graph.guards import Guard

TIMED = ((1, 64), (1, 224), (8, 224), (32, 224))  # batch sizes, and other sizes


def guess(symbols: Iterable[str], batch: int, other: int) -> dict[str, int]:
    """The first axis of an input is taken for the batch."""
    return {name: batch if name.endswith(".0") else other for name in sorted(symbols)}


def typical_sizes(symbols: frozenset[str], guards: Collection[Guard]) -> tuple[dict[str, int], ...]:
    """Those at which products are timed. The guards allow each."""
    relevant = sorted(
        (guard for guard in guards if guard.value.symbols <= symbols), key=lambda guard: str(guard.value)
    )
    guesses = [guess(symbols, *pair) for pair in TIMED]
    for guard in relevant:
        guesses = [sizes if guard.holds(sizes) else _mended(sizes, guard) for sizes in guesses]
    return tuple(sizes for sizes in guesses if all(guard.holds(sizes) for guard in relevant))


def _mended(sizes: dict[str, int], guard: Guard) -> dict[str, int]:
    """With one symbol changed so that the guard holds, if it is linear in one."""
    value = evaluate(guard.value, sizes)
    for name in sorted(guard.value.symbols, reverse=True):
        slope = evaluate(guard.value, sizes | {name: sizes[name] + 1}) - value
        if slope and (size := sizes[name] - value // slope) > 0 and guard.holds(sizes | {name: size}):
            return sizes | {name: size}
    return sizes
