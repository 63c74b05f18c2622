"""Each model on a device that is not the CPU, with no GPU: see tests/simulated_device.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.detection.tiny import FAMILIES


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    command = [sys.executable, "-m", "tests.detection.on_simulated_device", folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", [*FAMILIES, "shapes"])
def test_a_model_trains_and_predicts_there_and_a_step_waits_once(results, name):
    result = results[name]
    assert "error" not in result, result["error"]
    assert result["device"] == "simulated"
    assert result["there"] == pytest.approx(result["here"], abs=1e-4)
    assert sum(result["waits"].values()) == 1, result["waits"]  # for the Hungarian matching
