"""Model cards, and publishing against a stand-in for the hub's client."""

import shutil

import huggingface_hub
import pytest
import torch
import yaml
from markdown_it import MarkdownIt

from teamdetr import Detector
from teamdetr.detection.storage.model_folder import card_text, save_model
from tests.detection.tiny import info_for, tiny_model


class Hub:
    """Repositories are folders."""

    def __init__(self, root):
        self.root, self.private = root, {}

    def repo_exists(self, name):
        return name in self.private

    def create_repo(self, name, *, private, exist_ok):
        assert exist_ok or name not in self.private
        self.private.setdefault(name, private)
        return f"https://hub.invalid/{name}"

    def upload_folder(self, *, repo_id, folder_path, commit_message):
        shutil.copytree(folder_path, self.root / repo_id, dirs_exist_ok=True)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: hub)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda name, file, **_: hub.root / name / file)
    return hub


@pytest.fixture
def run(tmp_path):
    save_model(tmp_path / "run" / "model", tiny_model("detr-r50"), info_for("cat", None, "dog"))
    return tmp_path / "run"


def test_a_published_model_loads_by_name_and_nothing_else_is_uploaded(hub, run, run_cli):
    (run / "model" / "notes.txt").write_text("private")
    (run / "model" / "README.md").write_text("My own card")
    status, output, _ = run_cli("publish", run, "account/pets")
    assert (status, hub.private) == (0, {"account/pets": True})
    assert "https://hub.invalid/account/pets" in output
    there = hub.root / "account" / "pets"
    assert sorted(path.name for path in there.iterdir()) == ["README.md", "config.json", "model.safetensors"]
    assert (there / "README.md").read_text() == "My own card"
    fetched, own = Detector.load("account/pets"), Detector.load(run)
    assert fetched.classes == ("cat", "dog")
    torch.testing.assert_close(fetched.module.state_dict(), own.module.state_dict(), rtol=0, atol=0)


def test_a_name_in_use_is_replaced_only_when_asked(hub, run, run_cli):
    assert run_cli("publish", run, "account/pets", "--public")[0] == 0
    assert hub.private == {"account/pets": False}
    status, _, error = run_cli("publish", run, "account/pets")
    assert status == 2
    assert "--replace" in error
    assert run_cli("publish", run, "account/pets", "--replace")[0] == 0


def test_a_bad_name_and_a_refusing_hub_give_advice(hub, run, run_cli, monkeypatch):
    assert run_cli("publish", run, "pets")[0] == 2

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(hub, "create_repo", refuse)
    status, _, error = run_cli("publish", run, "account/pets")
    assert status == 1
    assert "hf auth login" in error


def test_a_model_folder_has_a_card_that_the_hub_can_read(run):
    _, header, body = (run / "model" / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    assert yaml.safe_load(header)["pipeline_tag"] == "object-detection"
    assert "`cat`, `dog`" in body


def test_class_names_stay_text_in_the_card():
    names = ("<script>x</script>", "`` [a](b) `", "{name} *c*")
    tokens = MarkdownIt().parse(card_text(tiny_model("detr-r50"), info_for(*names)))
    spans = [child for token in tokens for child in token.children or ()]
    assert set(names) <= {span.content for span in spans if span.type == "code_inline"}
    assert not {span.type for span in spans} & {"html_inline", "link_open", "em_open"}
