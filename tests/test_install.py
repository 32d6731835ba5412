"""Oarlock as users install it: outside the checkout, with no extras."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]


def wheel(folder):
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("oarlock-*-py3-none-any.whl"))


def repository(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, repository])
def test_the_demo_runs_in_a_small_environment(source, tmp_path):
    environment = tmp_path / "environment"
    subprocess.run([*UV, "venv", "--python", sys.executable, environment], check=True)
    subprocess.run([*UV, "pip", "install", "--python", environment, source(tmp_path)], check=True)
    assert sum(path.lstat().st_size for path in environment.rglob("*")) < 130e6
    assert list(environment.glob("lib/*/site-packages/oarlock/py.typed"))
    done = subprocess.run(
        [environment / "bin" / "oarlock", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "2718-2818 31.4159" in done.stdout, done.stderr
