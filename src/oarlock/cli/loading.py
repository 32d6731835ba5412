"""Loads the model that a command names."""

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.cli.terminal import progress
from oarlock.formats.source import ModelSource
from oarlock.runtime import model


def load(
    source: ModelSource,
    place: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
    engine: str = "auto",
) -> model.Model:
    with compile_progress():
        return model.load(source, None, place, threads, precision, engine)  # type: ignore[arg-type]


@contextmanager
def compile_progress() -> Iterator[None]:
    with progress("Compiling"):
        yield
