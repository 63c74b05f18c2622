import json
import os
from importlib import metadata

import pytest
import torch

from teamdetr.detection.doctor import diagnosis, trials
from teamdetr.runtime import devices


@pytest.fixture
def fake_package(tmp_path, monkeypatch):
    """Gives the trials' processes a module of this name and source."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    return lambda name, source: (tmp_path / f"{name}.py").write_text(source)


@pytest.mark.slow
def test_every_check_passes_here_and_nothing_is_left(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    status, out, _ = run_cli("doctor", "--device", "cpu", "--json")
    report = json.loads(out)
    assert status == 0 and {check["status"] for check in report["checks"]} == {"ok"}, report["checks"]
    assert report["packages"]["torch"] == metadata.version("torch")
    assert not list(tmp_path.iterdir())


def test_without_torch_there_is_still_a_report(run_cli, fake_package, monkeypatch):
    pytest.importorskip("av")
    fake_package("sitecustomize", "import sys; sys.modules['torch'] = sys.modules['onnxruntime'] = None")
    monkeypatch.setattr(metadata, "requires", lambda _: ["numpy>=1", "no-such-thing>=2; extra == 'web'"])
    status, out, _ = run_cli("doctor")
    assert status == 0
    assert "skipped training: torch is not installed" in out and "ok      video: FFmpeg" in out
    assert (
        f"numpy {metadata.version('numpy')}" in out
        and "[web] is not installed; it lacks no-such-thing" in out
    )


@pytest.mark.parametrize(
    ("source", "sign"),
    [
        ("raise OSError('DLL load failed')", "OSError: DLL load failed"),
        ("import os; os._exit(3)", "status 3"),
        (
            "import faulthandler, time; faulthandler.dump_traceback_later(0.1, exit=True); time.sleep(9)",
            "Timeout",
        ),
    ],
)
def test_a_library_that_fails_crashes_or_hangs_is_named(run_cli, fake_package, monkeypatch, source, sign):
    fake_package("torch", source)
    monkeypatch.setattr(trials, "GROUPS", {"torch": trials.GROUPS["torch"]})
    status, out, _ = run_cli("doctor", "--json")
    first, *others = json.loads(out)["checks"]
    assert (status, first["name"], first["status"], len(others)) == (1, "devices", "failed", 2)
    assert sign in first["detail"]


def test_a_gpu_that_gives_way_to_the_cpu_is_a_failure(tmp_path, monkeypatch):
    def fail(device):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(devices, "_find", lambda _: torch.device("mps"))
    monkeypatch.setattr(devices, "_compute_on", fail)
    check = trials.attempt(trials.GROUPS["torch"]["devices"], trials.Trial("auto", "", tmp_path))
    assert check["status"] == "failed" and "no kernel image" in check["detail"]


def test_a_wrong_device_is_refused_at_once():
    with pytest.raises(ValueError, match="device must be"):
        diagnosis.diagnose("gpu")
