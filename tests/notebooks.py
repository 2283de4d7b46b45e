"""The notebooks' first cell, which installs the package."""

import json

from tests.helpers import ROOT

NOTEBOOKS = sorted((ROOT / "colab").glob("*.ipynb"))
# What the cell reads to learn that it has a TPU, or is to ignore any accelerator.
VARIABLES = ("COLAB_TPU_1VM", "TPU_ACCELERATOR_TYPE", "JAX_PLATFORMS")


def first_cell(card, notebook=NOTEBOOKS[0]):
    """The cell's code. It takes the file `card` for the device that NVIDIA's driver makes."""
    code = "".join(json.loads(notebook.read_text())["cells"][0]["source"])
    assert "/dev/nvidiactl" in code
    return code.replace("/dev/nvidiactl", str(card))
