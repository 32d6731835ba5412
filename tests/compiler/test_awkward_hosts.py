"""A whole model, in fresh processes, on hosts that are crowded, read-only or without a compiler."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import oarlock as ol
from oarlock import demo

PROGRAM = """
import json, sys, warnings
import numpy as np
import oarlock as ol
sys.modules["ziglang"] = None
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    model = ol.load(sys.argv[1])
    for _ in range(2):
        (y,) = model(np.linspace(-1, 1, 3072, dtype="float32").reshape(1, 3, 32, 32))
print(json.dumps([model.engine, [str(w.message) for w in seen], y.numpy().tolist()]))
"""


@pytest.fixture(scope="module")
def expected():
    x = np.linspace(-1, 1, 3072, dtype="float32").reshape(1, 3, 32, 32)
    return ol.load(demo.MODEL, engine="reference")(x)[0].numpy()


@pytest.fixture
def start(tmp_path):
    """Starts the program. A variable set to None is removed."""
    (tmp_path / "tmp").mkdir()

    def start(**changes):
        variables = {
            **os.environ,
            "TMPDIR": tmp_path / "tmp",
            "OARLOCK_CACHE_DIR": tmp_path / "cache",
            **changes,
        }
        environment = {name: str(value) for name, value in variables.items() if value is not None}
        command = [sys.executable, "-c", PROGRAM, demo.MODEL]
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    return start


@pytest.fixture
def outcome(expected):
    """The engine and the warnings of a process, which must have answered correctly and said nothing else."""

    def outcome(process):
        printed, noise = process.communicate(timeout=600)
        assert (process.returncode, noise) == (0, "")
        engine, warnings, y = json.loads(printed)
        np.testing.assert_allclose(y, expected, atol=1e-4)
        return engine, warnings

    return outcome


@pytest.mark.slow
def test_sixteen_processes_share_one_empty_cache_and_one_is_killed(start, outcome, tmp_path):
    stuck, compiler = tmp_path / "stuck", tmp_path / "compiler"
    hang = f"echo $$ > {stuck}.new; mv {stuck}.new {stuck}; exec sleep 600"
    compiler.write_text(f'#!/bin/sh\nif [ -n "$HANG" ]; then {hang}; fi\nexec cc "$@"\n')
    compiler.chmod(0o755)
    victim = start(CC=compiler, HANG=1)
    while not stuck.exists() and victim.poll() is None:
        time.sleep(0.02)
    others = [start(CC=compiler) for _ in range(15)]
    time.sleep(2)  # some are waiting for the victim by now, and some have yet to look
    victim.kill()
    os.kill(int(stuck.read_text()), signal.SIGKILL)
    victim.communicate()
    assert [outcome(process) for process in others] == [("compiled", [])] * 15

    sizes = {entry: entry.stat().st_size for entry in (tmp_path / "cache").iterdir()}
    assert {entry.suffix for entry in sizes} == {".oarlock-entry"}
    for entry, size in sizes.items():
        os.truncate(entry, size // 2)
    assert outcome(start(CC=compiler)) == ("compiled", [])
    assert all(entry.stat().st_size > size // 2 for entry, size in sizes.items())


def test_importing_writes_nothing(tmp_path):
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "OARLOCK_CACHE_DIR"], str(tmp_path))
    program = "import oarlock as ol; ol.load, ol.te, ol.kernels"
    subprocess.run([sys.executable, "-c", program], env={**os.environ, **places}, cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())


def test_no_home_then_no_compiler(start, outcome, tmp_path):
    (home := tmp_path / "home").write_text("not even root can make a folder here")
    homeless = {"HOME": home, "XDG_CACHE_HOME": None, "OARLOCK_CACHE_DIR": None}
    assert outcome(start(**homeless)) == ("compiled", [])
    (fallback,) = (tmp_path / "tmp").iterdir()
    assert fallback.stat().st_mode & 0o777 == 0o700 and list(fallback.iterdir())

    for broken in ({"PATH": tmp_path, "CC": None}, {"CC": "cc -nostdinc"}):  # what was built earlier serves
        assert outcome(start(**homeless, **broken)) == ("compiled", [])


@pytest.mark.slow
def test_home_is_unset(start, outcome, tmp_path):
    assert outcome(start(HOME=None, XDG_CACHE_HOME=tmp_path / "xdg", OARLOCK_CACHE_DIR=None)) == (
        "compiled",
        [],
    )


@pytest.mark.parametrize(
    ("variables", "missing"),
    [
        ({"PATH": "/nowhere", "CC": None}, "no cc on the PATH"),
        ({"CC": "cc -nostdinc"}, "the C library's headers"),
    ],
)
def test_without_a_working_compiler_numpy_runs_after_one_warning(start, outcome, variables, missing):
    engine, (warning,) = outcome(start(**variables))
    assert engine == "reference" and missing in warning
