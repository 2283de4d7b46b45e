"""The plain install, from a wheel and from a git URL, in a clean environment and an empty directory."""

import re
import shlex
import subprocess
import sys
import venv

import pytest

from munchausen.config import catalog
from tests.helpers import ROOT, bindings

pytestmark = pytest.mark.slow

IMPORT_ALL = """
import importlib, pkgutil, sys, munchausen
for module in pkgutil.walk_packages(munchausen.__path__, "munchausen.", onerror=lambda name: None):
    if module.name != "munchausen.analysis":  # It needs an extra.
        importlib.import_module(module.name)
assert munchausen.__file__.startswith(sys.prefix) and not {"tensorflow", "torch"} & sys.modules.keys()
from munchausen.config import catalog
print(sorted(str(path.relative_to(catalog.GIN_CONFIGS)) for path in catalog.GIN_CONFIGS.rglob("*.gin")))
"""


def test_installs_and_runs_the_readmes_commands(tmp_path):
    def run(*arguments):
        done = subprocess.run([*map(str, arguments)], cwd=empty, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (empty := tmp_path / "empty").mkdir()
    venv.create(tmp_path / "venv", with_pip=True)
    python, command = (tmp_path / "venv/bin" / name for name in ("python", "munchausen"))
    shipped = sorted(str(path.relative_to(catalog.GIN_CONFIGS)) for path in catalog.GIN_CONFIGS.rglob("*.gin"))

    run(python, "-m", "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    assert run(python, "-c", IMPORT_ALL).strip() == str(shipped)
    run("git", "clone", ROOT, tmp_path / "clone")
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", tmp_path / "clone")
    run(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", *tmp_path.glob("dist/*.whl"))
    assert run(python, "-c", IMPORT_ALL).strip() == str(shipped)

    lines = re.findall(r"^munchausen (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert any("ALE/" in line for line in lines)
    short = [part for text in bindings({"Runner.training_steps": 30}) for part in ("--gin_bindings", text)]
    for arguments in (
        shlex.split(line, comments=True) for line in lines if line.startswith(("train", "evaluate", "list"))
    ):
        run(command, *arguments, *(short if arguments[0] == "train" else []))
    run(command, "sweep", "--agents", "dqn", "--envs", "CartPole-v1", "--base_dir", "sweep", *short)
    refusal = subprocess.run([command, "report", "sweep"], cwd=empty, capture_output=True, text=True)
    assert "munchausen[analysis]" in refusal.stderr
    collect = [command, "collect", "random", "CartPole-v1", "--steps", "9", "--out", "data"]
    assert "munchausen[offline]" in subprocess.run(collect, cwd=empty, capture_output=True, text=True).stderr
