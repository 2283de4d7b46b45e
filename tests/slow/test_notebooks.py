"""The notebooks run, and draw. Their first cell would replace the package under test, so it runs without pip."""

import os

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", sorted((ROOT / "colab").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    import nbclient
    import nbformat

    if "dopamine" in path.name and "DOPAMINE_BASELINES" not in os.environ:
        pytest.skip("DOPAMINE_BASELINES does not name a folder of Dopamine's published curves.")
    notebook = nbformat.read(path, 4)
    assert '"pip", "install"' in notebook.cells[0].source
    notebook.cells[0].source = notebook.cells[0].source.replace('"pip", "install"', '"pip", "--version"')
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum(any(kind.startswith("image/") for kind in output.get("data", ())) for output in outputs) >= 2
    assert "bit for bit: False" not in "".join(output.get("text", "") for output in outputs)
