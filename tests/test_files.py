import errno
import os
from pathlib import Path

import pytest

from teamdetr.errors import InputError
from teamdetr.files import check_writable, new_folder, read_json
from teamdetr.stored import Format


def test_a_writable_place_passes_and_nothing_is_left(tmp_path):
    (tmp_path / "old.csv").write_text("mine")
    for name in ("old.csv", "new.csv", "a/b/new.csv"):
        check_writable(tmp_path / name)
    for name in ("", "a/b"):
        check_writable(tmp_path / name, is_folder=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.csv", "mine")]


@pytest.mark.parametrize(
    ("name", "is_folder"),
    [("file", True), ("folder", False), ("file/below", False), ("file/a/b", True), ("x" * 300, True)],
    ids=lambda value: str(value)[:12],
)
def test_an_impossible_place_is_refused(tmp_path, name, is_folder):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        check_writable(tmp_path / name, is_folder=is_folder)


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_disk_that_takes_nothing_is_refused_with_its_reason(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "write_bytes", refuse)
    with pytest.raises(InputError, match=os.strerror(number)):
        new_folder(None, default=tmp_path / "runs" / "new")


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf\r\n"])
def test_an_empty_json_file_is_called_empty(tmp_path, data):
    (tmp_path / "result.json").write_bytes(data)
    with pytest.raises(InputError, match=r"result\.json: is empty"):
        read_json(tmp_path / "result.json")


def test_a_document_of_each_version_passes_through_the_migrations_after_it():
    migrations = [lambda old: {"side": old["size"]}, lambda old: {"sides": [old["side"]] * 2}]
    formats = [Format("a square", {"format": "square"}, migrations[:count]) for count in range(3)]
    contents = {"size": 4}, {"side": 4}, {"sides": [4, 4]}
    stored = [format.stamp(fields) for format, fields in zip(formats, contents, strict=True)]
    assert stored[1] == {"format": "square", "format_version": 2, "side": 4}
    assert [formats[-1].read(document, "file") for document in stored] == [{"sides": [4, 4]}] * 3
    for version in (3, 0, None, "1", True):
        with pytest.raises(InputError, match=r"^file: has format version .*Upgrade"):
            formats[1].read(stored[0] | {"format_version": version}, "file")
    for document in ([], stored[0] | {"format": "circle"}):
        with pytest.raises(InputError, match="does not describe a square"):
            formats[0].read(document, "file")
