"""Where macOS and Windows differ from Linux, simulated. tests/engine/test_windows.py has training."""

import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from PIL import Image

from teamdetr import files
from teamdetr.detection.data import cache
from teamdetr.detection.data.image_checks import check_images
from teamdetr.detection.data.writers import own_folders
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.labelling.review.background import Background
from teamdetr.errors import InputError
from teamdetr.publishing import check_empty
from tests.detection.predicting.stand_ins import ColourFinder, painted


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEAMDETR_CACHE", str(tmp_path / ".cache"))


def archive(*names):
    with zipfile.ZipFile("a.zip", "w") as opened:
        for name in names:
            opened.writestr(name, name)
    return Path("a.zip")


def test_a_drives_recycle_bin_and_thumbnails_are_not_data():
    for name in ("$RECYCLE.BIN/S-1-5-21/$R01.jpg", "@eaDir/a.jpg/THUMB.jpg", "Thumbs.db", "desktop.ini"):
        files.write_bytes(Path("drive", name), b"")
    check_empty(Path("drive"))
    Path("drive/a.jpg").touch()
    assert files.walk(Path("drive")) == [Path("drive/a.jpg")]


def test_a_dataset_gets_no_name_that_windows_takes_for_a_device():
    assert own_folders(["aux", "COM1.old", "console"]) == ("aux_", "COM1_.old", "console")


def test_a_zip_file_is_unpacked_although_a_virus_scanner_holds_it_for_a_moment(monkeypatch):
    refusals = [PermissionError(13, "Access is denied")] * 2

    def move(path, target):
        if refusals:
            raise refusals.pop()
        os.rename(path, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "rename", move)
    monkeypatch.setattr(Path, "replace", move)
    assert (cache.unpacked(archive("a.txt")) / "a.txt").read_text() == "a.txt"


def test_files_of_a_zip_that_differ_only_in_case_do_not_replace_each_other(monkeypatch):
    monkeypatch.setattr(Path, "joinpath", lambda path, *parts: Path(path, *map(str.lower, parts)))
    with pytest.raises(InputError, match=r"img\.jpg would replace .*letter case"):
        cache.unpacked(archive("IMG.jpg", "img.jpg"))


def test_on_windows_a_zip_files_name_with_a_colon_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(cache, "sys", SimpleNamespace(platform="win32"), raising=False)
    with pytest.raises(InputError, match=r"Windows does not allow: cam 12:30\.jpg"):
        cache.unpacked(archive("cam 12:30.jpg"))


def test_an_image_that_takes_anothers_name_is_seen_where_ctime_stays(monkeypatch, tmp_path):
    for name, colour in (("a.bmp", "red"), ("b.bmp", "blue")):
        Image.new("RGB", (32, 32), colour).save(name)
        os.utime(name, (0, 1e9))  # as unpacked from one archive
    stat = Path.stat

    def on_ntfs(path, **options):
        status = stat(path, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime_ns": 0})

    monkeypatch.setattr(Path, "stat", on_ntfs)
    a, b = tmp_path / "a.bmp", tmp_path / "b.bmp"
    before = check_images([a, b], tmp_path)
    b.replace(a)
    assert check_images([a], tmp_path)[a].digest == before[b].digest


@pytest.mark.skipif(sys.platform == "win32", reason="psutil does not list every open file there")
def test_a_table_is_held_for_as_long_as_it_grows_so_that_no_spreadsheet_locks_it():
    def is_held():
        return any(file.path.endswith("table.csv") for file in psutil.Process().open_files())

    for name in ("a.png", "b.png"):
        painted([("red", 8, 8, 30, 30)]).save(name)
    assert [is_held() for _ in predict_files(ColourFinder(), ["a.png", "b.png"], csv=Path("table.csv"))] == [
        True
    ] * 2
    assert not is_held()


def test_reviews_worker_is_still_heard_after_a_library_has_printed_in_another_code_page(tmp_path):
    script = r"""import sys; sys.stdout.buffer.write(b'\x81\xe9\n{"stage": "finished"}\n')"""
    background = Background(
        SimpleNamespace(data=tmp_path, folder=tmp_path), command=[sys.executable, "-c", script]
    )
    background.train(1)
    background._watcher.join()
    assert background.status()["stage"] == "finished"
