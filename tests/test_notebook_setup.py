"""What the notebooks' first cell chooses, with stand-ins for pip and the accelerator. The slow suite runs pip."""

import importlib.metadata
import subprocess
import tomllib

import jax
import numpy as np
import pytest

from tests.helpers import ROOT
from tests.notebooks import NOTEBOOKS, VARIABLES, first_cell


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """Runs the cell on an imagined machine, and returns the extras that it asked for."""

    def run(backend, *, card=False, plugin=None, variables=None, pip_status=0):
        commands = []

        def pip(command, **_):
            commands.append(command)
            return subprocess.CompletedProcess(command, pip_status, "", "No matching distribution")

        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        if card:
            (tmp_path / "card").touch()
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name] if name == plugin else [])
        monkeypatch.setattr(subprocess, "run", pip)
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        exec(first_cell(tmp_path / "card"), {})
        (command,) = commands
        return command[-1].removeprefix("munchausen[").partition("]")[0].split(",")

    return run


def test_every_notebook_starts_with_the_same_cell():
    assert len({first_cell("card", notebook) for notebook in NOTEBOOKS}) == 1


@pytest.mark.parametrize(
    ("backend", "machine", "extras"),
    [
        ("cpu", {"plugin": "jax-cuda12-plugin", "variables": {"COLAB_TPU_1VM": ""}}, ["all"]),
        ("cpu", {"card": True, "variables": {"JAX_PLATFORMS": "cpu"}}, ["all"]),
        ("gpu", {"card": True}, ["all", "cuda"]),
        ("gpu", {"card": True, "plugin": "jax-cuda12-plugin"}, ["all", "cuda"]),
        ("gpu", {"card": True, "plugin": "jax-cuda13-plugin"}, ["all", "cuda13"]),
        ("tpu", {"variables": {"COLAB_TPU_1VM": "1"}}, ["all", "tpu"]),
        ("tpu", {"variables": {"TPU_ACCELERATOR_TYPE": "v5e-1"}}, ["all", "tpu"]),
    ],
)
def test_the_extra_follows_the_accelerator_and_the_installed_plugin(backend, machine, extras, run_cell):
    assert run_cell(backend, **machine) == extras
    assert {*extras} <= tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys()


@pytest.mark.parametrize(("machine", "name"), [({"card": True}, "GPU"), ({"variables": {"COLAB_TPU_1VM": "1"}}, "TPU")])
def test_an_unused_accelerator_stops_the_notebook(machine, name, run_cell):
    with pytest.raises(RuntimeError, match=f"has a {name}, but JAX cannot use it"):
        run_cell("cpu", **machine)


def test_an_upgrade_of_an_imported_library_asks_for_a_restart(run_cell, monkeypatch):
    monkeypatch.setattr(np, "__version__", "1.26.4")
    with pytest.raises(RuntimeError, match=r"numpy was upgraded\. Choose Runtime > Restart session"):
        run_cell("cpu")


def test_a_failed_install_stops_the_notebook_with_its_cause(run_cell):
    with pytest.raises(RuntimeError, match="No matching distribution"):
        run_cell("cpu", pip_status=1)
