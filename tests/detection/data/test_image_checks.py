import json
import threading

import pytest

from teamdetr.detection.data import image_checks
from teamdetr.detection.data.image_checks import ImageFacts, check_images
from tests.detection.data.builders import Photo, put


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """The names of the files that have been decoded."""
    monkeypatch.setenv("TEAMDETR_CACHE", str(tmp_path / "cache"))
    names, measure = [], image_checks.measure_image
    monkeypatch.setattr(image_checks, "measure_image", lambda path: names.append(path.name) or measure(path))
    return names


@pytest.fixture
def files(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        Photo(name).save(tmp_path)
    return [tmp_path / "a.jpg", tmp_path / "b.jpg"]


def test_only_changed_files_are_decoded_again(tmp_path, decoded, files):
    first = check_images(files, tmp_path)
    assert check_images(files, tmp_path) == first and decoded == ["a.jpg", "b.jpg"]

    Photo("b.jpg", size=(30, 20)).save(tmp_path)
    assert check_images(files, tmp_path)[files[1]][:2] == (30, 20)
    assert decoded == ["a.jpg", "b.jpg", "b.jpg"]


def test_the_cache_is_read_and_anything_else_only_costs_time(tmp_path, decoded, files):
    fresh = check_images(files[:1], tmp_path)
    (cache,) = (tmp_path / "cache").rglob("*.json")
    stamp = json.loads(cache.read_text())["files"][str(files[0])][0]
    record = {str(files[0]): [stamp, 7, 8, 6, "abc", "AAAA", 5.0]}
    put(cache, json.dumps({"format_version": 4, "files": record}))
    assert check_images(files[:1], tmp_path) == {files[0]: ImageFacts(7, 8, 6, "abc", bytes(3), 5.0)}

    for text in (json.dumps({"format_version": 5, "files": record}), "{cut", "[]"):
        put(cache, text)
        assert check_images(files[:1], tmp_path) == fresh


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, decoded, files):
    put(tmp_path / "cache", "a file in the folder's place")
    assert check_images(files, tmp_path)[files[0]][:3] == (60, 40, 1)


def test_images_are_checked_side_by_side(tmp_path, files, monkeypatch):
    both_started = threading.Barrier(2, timeout=20)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(image_checks, "_FILES_PER_TASK", 1)
    monkeypatch.setattr(image_checks, "measure_image", lambda path: (both_started.wait(), 1, 1, b""))
    assert {facts.width for facts in check_images(files, tmp_path).values()} == {0, 1}
