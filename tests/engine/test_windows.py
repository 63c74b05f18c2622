"""Windows, simulated: a file that another program holds open can be neither replaced nor removed."""

from pathlib import Path

import pytest

from teamdetr import files
from teamdetr.engine.folder import read_history
from teamdetr.engine.interrupts import Interrupted
from teamdetr.errors import TeamDetrError
from tests.engine import toy


@pytest.fixture
def hold(monkeypatch):
    """``hold(pattern, refusals)`` keeps the existing files that match for so many attempts."""
    held = {}

    def attempt(path):
        for pattern, refusals in held.items():
            if refusals and path.match(pattern) and path.exists():
                held[pattern] -= 1
                raise PermissionError(13, "Access is denied")

    replace, unlink = Path.replace, Path.unlink
    monkeypatch.setattr(Path, "replace", lambda path, target: attempt(target) or replace(path, target))
    monkeypatch.setattr(Path, "unlink", lambda path, **options: attempt(path) or unlink(path, **options))
    monkeypatch.setattr(files, "_RETRY_SECONDS", (0, 0, 0))
    return held.__setitem__


def published(run):
    return toy.contents(run / "model"), [line["score"] for line in read_history(run)]


@pytest.mark.parametrize("pattern", ["metrics.jsonl", "model/*.safetensors", "model/config.json", "*.pt"])
@pytest.mark.parametrize("refusals", [2, 6], ids=["for a moment", "over two validations"])
def test_a_run_outlasts_a_viewer(tmp_path, hold, messages, pattern, refusals):
    toy.train(tmp_path / "alone", "scores=[1, 2, 3, 0]")
    hold(pattern, refusals)
    toy.train(tmp_path / "viewed", "scores=[1, 2, 3, 0]")
    assert published(tmp_path / "viewed") == published(tmp_path / "alone")
    assert messages.text.count("another program") == (refusals > 2 and pattern != "*.pt")


def test_a_model_that_is_held_to_the_end_is_put_in_place_by_resuming(tmp_path, hold):
    toy.train(tmp_path / "alone")
    hold("model/*.safetensors", 99)
    with pytest.raises(TeamDetrError, match=r"(?s)model.safetensors: .*another program.*--resume"):
        toy.train(tmp_path / "viewed")
    hold("model/*.safetensors", 0)
    toy.resume(tmp_path / "viewed")
    assert published(tmp_path / "viewed") == published(tmp_path / "alone")


def test_a_run_resumes_while_an_editor_holds_its_settings(tmp_path, hold):
    with pytest.raises(Interrupted):
        toy.train(tmp_path, "mishap.signal=SIGINT", "mishap.step=7")
    hold("config.yaml", 99)
    assert toy.resume(tmp_path).best["step"] == 20
