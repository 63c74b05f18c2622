import yaml

from teamdetr.detection import demo
from teamdetr.detection.models.backbones import backbone
from teamdetr.pretrained.weights import DownloadError


def test_the_demo_needs_no_network(run_cli, tmp_path, monkeypatch):
    def offline(name, file):
        raise DownloadError(f"{name} cannot be downloaded.")

    monkeypatch.setattr(backbone, "fetch", offline)
    monkeypatch.setattr(demo, "_SCENES", {"train": 8, "val": 2, "test": 3})
    status, out, _ = run_cli("demo", "--out", tmp_path, "--minutes", 0.02)
    assert status == 0
    assert "On test scenes: AP" in out
    settings = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text(encoding="utf-8"))
    assert settings["architecture"]["prototypes"]
    assert len(list((tmp_path / "pictures").glob("*.jpg"))) == 3


def test_the_demo_leaves_a_used_folder_alone(run_cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    status, _, error = run_cli("demo", "--out", tmp_path)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (2, ["notes.txt"])
    assert str(tmp_path) in error
