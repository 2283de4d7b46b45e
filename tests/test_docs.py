"""The manual's examples run, and its tables match the code."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import munchausen
from munchausen.config.names import SHIPPED, parameters_of
from tests.helpers import ROOT, train

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.split("\n")[0])
@pytest.mark.costly
def test_python_examples(code, workdir):
    exec(code, scope := {})
    assert "loss" in scope or [*workdir.glob("runs/*/metrics.jsonl")]


@pytest.mark.parametrize("text", blocks("gin"), ids=lambda text: text.split("\n")[0])
def test_gin_examples(text, workdir):
    Path("example.gin").write_text(text)
    env = None if "Environment.id" in text else "CartPole-v1"
    assert train("dqn", env, "run", gin_files="example.gin").metrics[-1]["updates"] == 90


def test_every_parameter_is_documented():
    rows = [row for page in PAGES for row in page.read_text().splitlines() if row.startswith("| `")]
    for name in SHIPPED:
        row = "".join(row for row in rows if f"`{name}`" in row.split("|")[1])
        parameters = set(parameters_of(f"munchausen.{name}")) - {"atari"}
        assert not [parameter for parameter in parameters if f"`{parameter}`" not in row], name


@pytest.mark.costly
def test_the_api_reference_shows_every_public_name(tmp_path):
    """Runs the command that CONTRIBUTING.md gives."""
    command = re.search(r"^pdoc (.*) -o \S+ munchausen\.\{(.*)\}$", (ROOT / "CONTRIBUTING.md").read_text(), re.M)
    modules = [f"munchausen.{name}" for name in command[2].split(",")]
    options = [*command[1].split(), "--no-search", "--no-show-source", "-o", tmp_path]
    variables = os.environ | {"PDOC_ALLOW_EXEC": "1"}  # Matplotlib runs a program to find fonts at its first import.
    pdoc = [sys.executable, "-m", "pdoc", *options, *modules]
    result = subprocess.run(pdoc, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Warn" not in result.stdout + result.stderr

    for module in modules:
        page = (tmp_path / f"{module.replace('.', '/')}.html").read_text("utf-8")
        names = getattr(importlib.import_module(module), "__all__", [])
        if module == "munchausen.api":
            names = munchausen.__all__
        assert not [name for name in names if f'<section id="{name}">' not in page], module


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
