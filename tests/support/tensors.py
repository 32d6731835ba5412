"""Samples, strategies and stand-ins for the tests of tensors and their files."""

import ctypes
import functools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

import oarlock as ol
from oarlock.core.dtypes import DTYPES

GOLDEN = Path(__file__).parents[1] / "data" / "golden"

every_dtype = pytest.mark.parametrize("dtype", DTYPES)
every_place = pytest.mark.parametrize("place", ["cpu", "xpu:1"])


def golden_files(kind):
    files = json.loads((GOLDEN / "manifest.json").read_text())["files"]
    return [pytest.param(entry, id=entry["path"]) for entry in files if entry["kind"] == kind]


def ramp(shape, dtype, start=0, step=1):
    """The values that the manifest of the sample files defines."""
    values = start + step * np.arange(math.prod(shape), dtype=np.float64).reshape(shape)
    if dtype == "bool":
        values = values % 2 != 0
    elif dtype.startswith("complex"):
        values = values - values * 1j
    return np.asarray(values).astype(DTYPES[dtype])


def golden_array(entry):
    return ramp(entry["shape"], entry["dtype"], **entry["values"])


def assert_same(actual, expected):
    """Equal bit for bit, so that NaN and the dtypes of ml_dtypes compare too."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@st.composite
def arrays(draw, dtypes=tuple(DTYPES)):
    dtype = DTYPES[draw(st.sampled_from(dtypes))]
    shape = draw(st.lists(st.integers(0, 4), max_size=3))
    nbytes = math.prod(shape) * dtype.itemsize
    content = np.frombuffer(draw(st.binary(min_size=nbytes, max_size=nbytes)), np.uint8)
    return (content % 2 if dtype == "bool" else content).view(dtype).reshape(shape)


lods = st.lists(st.lists(st.integers(0, 2**64 - 1), max_size=4), max_size=3)


def mutations(content, rng, count):
    """Copies of a file with a few bytes changed, inserted, dropped or repeated."""
    extremes = [b"\x00", b"\xff", b"\x7f", b"\x80", b"\xff" * 8, b"\xff\xff\xff\x7f", bytes(8)]
    for _ in range(count):
        mutant = bytearray(content)
        for _ in range(rng.choice([1, 1, 2, 4])):
            at, other = rng.randrange(len(mutant) + 1), rng.randrange(len(content))
            patch = rng.choice(
                [rng.randbytes(1), rng.choice(extremes), content[other : other + rng.randrange(9)]]
            )
            mutant[at : at + rng.choice([len(patch), len(patch), 0, rng.randrange(9)])] = patch
        yield bytes(mutant)


class CountingAllocator(ol.Allocator):
    """Hands out NumPy's memory and records every call."""

    def __init__(self):
        self.blocks, self.released = {}, []

    def allocate(self, nbytes):
        block = np.zeros(nbytes, np.uint8)
        self.blocks[block.ctypes.data] = block
        return ol.Allocation(
            block.ctypes.data, nbytes, "cpu", release=lambda: self.released.append(block.ctypes.data)
        )


@functools.cache
def xpu_mock():
    """Build the stand-in for libxpurt.so and load it, after which the loader finds it by its name."""
    compiler = shutil.which("cc")
    if compiler is None or sys.platform != "linux":
        pytest.skip("the XPU stand-in needs Linux and a C compiler")
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "libxpurt.so")
    source = Path(__file__).with_name("xpu_mock.c")
    flags = ["-shared", "-fPIC", "-pthread", "-Wall", "-Werror", "-Wl,-soname,libxpurt.so"]
    subprocess.run([compiler, *flags, "-o", path, source], check=True)
    library = ctypes.CDLL(str(path))
    library.folder = folder
    library.mock_used_bytes.restype = ctypes.c_uint64
    return library


def opened(place):
    if place.startswith("xpu"):
        xpu_mock()
    return place


def run_python(code, **environment):
    """Run a script in a fresh interpreter, which must end well and quietly, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
