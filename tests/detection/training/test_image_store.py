import numpy as np
from PIL import Image

from teamdetr.detection.training import image_store
from teamdetr.detection.training.image_store import ImageStore


def passes_over(store, is_costly=True):
    """Two passes over five images. Returns which were decoded."""
    arrays = [np.random.default_rng(n).integers(256, size=(10, 10 + n, 3), dtype=np.uint8) for n in range(5)]
    decoded = []
    for number in [*range(5), *reversed(range(5))]:
        image = store.get(number, lambda n=number: decoded.append(n) or Image.fromarray(arrays[n]), is_costly)
        np.testing.assert_array_equal(image, arrays[number])
    return decoded


def test_what_memory_cannot_hold_is_still_decoded_once_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TEAMDETR_CACHE", str(tmp_path))
    assert passes_over(ImageStore(memory_bytes=900)) == [0, 1, 2, 3, 4]
    assert not any(tmp_path.iterdir())


def test_cheap_images_and_those_past_the_limit_are_decoded_again(monkeypatch):
    assert passes_over(ImageStore(memory_bytes=900), is_costly=False)[5:] == [4, 3, 2]
    monkeypatch.setattr(image_store, "_MAX_DISK_BYTES", 400)
    assert passes_over(ImageStore(memory_bytes=900))[5:] == [4, 3]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TEAMDETR_CACHE", str(tmp_path / "file" / "cache"))
    assert passes_over(ImageStore(memory_bytes=0))[5:] == [4, 3, 2, 1, 0]
