import itertools
import os

import pytest

from teamdetr.errors import InputError
from teamdetr.publishing import finish_publishing, locked, publishing
from tests.killing import killed_at

OLD = {"index.txt": "old", "mine.txt": "mine"}
NEW = {"index.txt": "new", "a/1.txt": "one", "a/b/2.txt": "two"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(folder, **options):
    with publishing(folder, **options) as staging:
        fill(staging, NEW)


def visible(folder):
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


@pytest.mark.parametrize("before", [None, {}, OLD], ids=["new", "empty", "full"])
def test_a_kill_at_any_write_leaves_all_or_nothing(tmp_path, before):
    outcomes = []
    for step in itertools.count():
        folder = tmp_path / str(step) / "out"
        if before is not None:
            folder.mkdir(parents=True)
            fill(folder, before)
        with killed_at(step, tmp_path) as kill:
            publish(folder, add=bool(before))
        if before is not None:  # a new folder needs no help
            finish_publishing(folder)
        outcomes.append(visible(folder) == (before or {}) | NEW)
        assert outcomes[-1] or visible(folder) == (before or {})
        publish(folder, add=True)
        assert visible(folder) == (before or {}) | NEW
        assert not list(folder.parent.rglob("*partial"))
        if not kill.happened:
            break
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}


def test_an_edit_made_after_a_kill_is_not_overwritten(tmp_path):
    for step in itertools.count():
        folder = tmp_path / str(step)
        fill(folder, OLD)
        with killed_at(step, tmp_path) as kill:
            publish(folder, add=True)
        (folder / "index.txt").write_text("edited by hand")
        finish_publishing(folder)
        assert visible(folder)["index.txt"] == "edited by hand"
        if not kill.happened:
            break


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("first", [publishing, locked])
@pytest.mark.parametrize("second", [publishing, locked])
def test_a_second_writer_is_refused_and_harms_nothing(tmp_path, exists, first, second):
    folder = tmp_path / "out"
    if exists:
        folder.mkdir()
    with first(folder) as staging:
        fill(staging or folder, NEW)
        for _ in range(2):
            with pytest.raises(InputError, match="another command is writing"), second(folder):
                pass
    assert visible(folder) == NEW
    assert not list(tmp_path.rglob(".*"))
    with pytest.raises(InputError, match="not an empty folder"):
        publish(folder)


def test_a_failure_leaves_no_trace(tmp_path):
    with pytest.raises(ZeroDivisionError), publishing(tmp_path / "a" / "b") as staging:
        fill(staging, NEW)
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())


def test_ctrl_c_does_not_split_the_moves(tmp_path, monkeypatch):
    fill(tmp_path, OLD)
    replace, calls = os.replace, itertools.count()

    def interrupted(*paths):
        if next(calls) == 2:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, add=True)
    assert visible(tmp_path) == OLD | NEW


def test_the_current_folder_can_be_published_to_and_stays_the_same_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with publishing(type(tmp_path)()) as staging:
        fill(staging, NEW)
        (staging / "empty").mkdir()
    assert sorted(os.listdir()) == ["a", "empty", "index.txt"]  # noqa: PTH208
