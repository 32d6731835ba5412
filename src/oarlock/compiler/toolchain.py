"""Finds a C compiler and builds shared libraries with it."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from oarlock.compiler.target import Target
from oarlock.core.errors import OarlockError


class NoCompilerError(OarlockError):
    """There is no C compiler that works."""


def build_library(
    sources: Mapping[str, str], target: Target, on_compiled: Callable[[], None] = lambda: None
) -> bytes:
    """Compile the `.c` files among `sources`, by file name, side by side, and link them."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O2", "-fPIC", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fwrapv"]
    flags += ["-fno-strict-aliasing", "--param=avoid-fma-max-bits=0", "-w"]
    flags += [f"-m{feature}" for feature in sorted(target.features)]
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str) -> None:
            done = subprocess.run(
                [*compiler, *arguments], cwd=folder, capture_output=True, text=True, check=False
            )
            if done.returncode:
                raise OarlockError(done.stderr[:3000])

        def compile_one(name: str) -> str:
            run(*flags, "-c", name, "-o", f"{name}.o")
            on_compiled()
            return f"{name}.o"

        for name, text in sources.items():
            Path(folder, name).write_text(text, "utf-8")
        with ThreadPoolExecutor(2) as pool:
            objects = list(pool.map(compile_one, [name for name in sources if name.endswith(".c")]))
        run("-shared", *objects, "-o", "library.so", "-lm", "-pthread")
        return Path(folder, "library.so").read_bytes()
