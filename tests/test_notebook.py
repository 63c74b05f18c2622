"""The example notebook, run in a real kernel."""

import re
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[1] / "examples" / "tour.ipynb"


@pytest.mark.slow
def test_the_notebook_trains_a_detector_and_shows_pictures(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert float(re.search(r"AP50 ([\d.]+)", printed)[1]) > 0.6
    assert "YOLO, 2 classes (disc, square); train 56 images" in printed
    assert sum("image/jpeg" in output.get("data", {}) for output in outputs) == 3
