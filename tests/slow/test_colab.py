"""The notebooks' first cell, with the real pip, in environments that start from Colab's versions.

Those are the NumPy of its Python 3.13 image, and the JAX of that and of an earlier one (googlecolab/backend-info). Each
GPU case downloads CUDA, about 5 GB once installed. The environments take python3.13, or what COLAB_PYTHON names.
"""

import json
import os
import re
import shutil
import subprocess
import zipfile

import pytest

from tests.helpers import ROOT
from tests.notebooks import VARIABLES, first_cell

pytestmark = pytest.mark.slow

NUMPY = "2.1.3"


class Colab:
    """A new environment, and a clone whose notebooks it runs."""

    def __init__(self, folder):
        self.clone = folder / "clone"
        self._python = folder / "venv/bin/python"
        subprocess.run([os.environ.get("COLAB_PYTHON", "python3.13"), "-m", "venv", folder / "venv"], check=True)
        subprocess.run(["git", "clone", "--quiet", ROOT, self.clone], check=True)

    def python(self, *arguments, **variables):
        """Each call is a new process, as a restarted session is."""
        inherited = {name: value for name, value in os.environ.items() if name not in (*VARIABLES, "PYTHONPATH")}
        inherited |= {"PIP_NO_CACHE_DIR": "1", "PIP_COMPILE": "0"}
        command = [self._python, *arguments]
        return subprocess.run(
            command, cwd=self.clone / "colab", env=inherited | variables, capture_output=True, text=True
        )

    def install(self, *requirements):
        done = self.python("-m", "pip", "install", *requirements)
        assert done.returncode == 0, done.stderr

    def versions(self):
        listed = json.loads(self.python("-m", "pip", "list", "--format=json").stdout)
        return {package["name"].lower().replace("_", "-"): package["version"] for package in listed}


@pytest.fixture
def colab(tmp_path):
    yield Colab(tmp_path)
    shutil.rmtree(tmp_path / "venv")


def load_plugin(colab, cuda):
    """Imports the plugin, and has jaxlib import its kernels, which it does only at its own version."""
    code = f"import jax_plugins.xla_cuda{cuda}, jaxlib.gpu_solver; assert jaxlib.gpu_solver._cusolver"
    return colab.python("-c", code)


def test_without_the_extra_an_old_plugin_stops_loading(colab):
    colab.install("jax==0.7.2", "jaxlib==0.7.2", "jax-cuda12-plugin==0.7.2", f"numpy=={NUMPY}")
    assert load_plugin(colab, 12).returncode == 0
    colab.install(f"munchausen[all] @ {colab.clone.as_uri()}")
    assert colab.versions()["jax-cuda12-plugin"] == "0.7.2" != colab.versions()["jax"]
    broken = load_plugin(colab, 12)
    print(f"RESULT without the extra: {broken.stderr}")
    assert broken.returncode != 0


@pytest.mark.parametrize(("cuda", "jax"), [(12, "0.7.2"), (13, "0.11.1")])
def test_the_cell_leaves_one_cuda_plugin_that_matches_jax(cuda, jax, colab, tmp_path):
    colab.install(f"jax=={jax}", f"jaxlib=={jax}", f"jax-cuda{cuda}-plugin=={jax}", f"numpy=={NUMPY}")
    (tmp_path / "card").touch()
    # Colab's kernel has imported NumPy. With the card hidden, JAX cannot use one even where there is one.
    session = ("-c", f"import numpy\n{first_cell(tmp_path / 'card')}")

    first = colab.python(*session, CUDA_VISIBLE_DEVICES="")
    versions = colab.versions()
    print("RESULT", {name: version for name, version in versions.items() if name.startswith(("jax", "numpy"))})
    assert ("numpy was upgraded" in first.stderr) == (versions["numpy"] != NUMPY), first.stderr
    plugins = {name: version for name, version in versions.items() if name.startswith("jax-cuda")}
    assert plugins == dict.fromkeys([f"jax-cuda{cuda}-pjrt", f"jax-cuda{cuda}-plugin"], versions["jaxlib"])
    loaded = load_plugin(colab, cuda)
    assert loaded.returncode == 0, loaded.stderr

    restarted = colab.python(*session, CUDA_VISIBLE_DEVICES="")
    assert "has a GPU, but JAX cannot use it" in restarted.stderr.splitlines()[-1]


def empty_libtpu(folder, version):
    """A wheel with no code, for pip to resolve. The real one calls a metadata server when it starts."""
    path = folder / f"libtpu-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"libtpu-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: libtpu\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def test_on_a_tpu_pip_resolves_the_libtpu_that_jax_asks_for(colab, tmp_path):
    """pip only plans, and the cell is cut off before it imports JAX."""
    report = tmp_path / "report.json"
    only_plan = ["--dry-run", f"--report={report}"]

    def plan(*arguments, **variables):
        done = colab.python(*arguments, **variables)
        assert done.returncode == 0, done.stderr
        return {each["metadata"]["name"]: each["metadata"] for each in json.loads(report.read_text())["install"]}

    colab.install("jax==0.7.2", "jaxlib==0.7.2", f"numpy=={NUMPY}", empty_libtpu(tmp_path, "0.0.23"))
    without_extra = plan("-m", "pip", "install", *only_plan, f"munchausen[all] @ {colab.clone.as_uri()}")
    assert "libtpu" not in without_extra
    (wanted,) = re.findall(r"libtpu==([\d.]*\d)", " ".join(without_extra["jax"]["requires_dist"]))
    empty_libtpu(tmp_path, wanted)

    session, rest = first_cell(tmp_path / "no-card").split("import jax")
    assert "pip" not in rest
    session = session.replace('"--quiet"', f"*{only_plan}")
    planned = plan("-c", session, COLAB_TPU_1VM="1", PIP_FIND_LINKS=str(tmp_path))
    print("RESULT", {name: planned[name]["version"] for name in ("jax", "jaxlib", "libtpu")})
    assert planned["libtpu"]["version"].startswith(wanted)
    assert planned["jax"]["version"] == without_extra["jax"]["version"]
