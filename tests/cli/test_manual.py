import re
from pathlib import Path

import pytest
import typer.main

import oarlock
import oarlock.batch
from oarlock.cli.main import app

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize(
    ("module", "prefix"), [(oarlock, "ol"), (oarlock.kernels, "kernels"), (oarlock.batch, "batch")]
)
def test_the_reference_names_all_that_is_public(module, prefix):
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    assert set(module.__all__) - {"te"} == set(re.findall(rf"\b{prefix}\.(?!md)(\w+)", text))


def test_the_manuals_commands_use_options_that_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    examples = re.findall(r"^oarlock (?!exec)(\w+)([^#\n]*)", text, re.MULTILINE)
    assert examples
    for command, rest in examples:
        known = {name for parameter in COMMANDS[command].params for name in parameter.opts}
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest)) <= known, (command, rest)
