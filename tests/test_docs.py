"""The manual's examples run, and its tables match the code."""

import re
import runpy
from pathlib import Path

import pytest

from munchausen.config.names import SHIPPED, parameters_of
from tests.helpers import ROOT, train

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.split("\n")[0])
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


def test_the_api_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]() == (ROOT / "docs/api.md").read_text("utf-8")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
