from dataclasses import replace

import pytest
import torch

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import generate_dataset
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.training import feature_cache
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.detection.training.planning import describe
from teamdetr.detection.training.views import AugmentedImages
from teamdetr.engine.task import BatchRequest
from tests.detection.quick import SCENES, scenes

SIZE, LANES, REUSE = (32, 32), 2, 3


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    dataset = read_dataset(scenes(tmp_path_factory.mktemp("scenes")))
    info = describe("team-nano", dataset, SIZE)
    model = create_model("team-nano", 2, {"backbone.name": "test_resnet"}, pretrained=False)
    return model, AugmentedImages(dataset.splits["train"], dataset.classes, info, AugmentConfig(), seed=0)


def request(step, progress=0):
    samples = range(step * LANES, (step + 1) * LANES)
    return BatchRequest(seed=0, step=step, samples=samples, progress=progress)


def test_cached_features_are_those_of_the_view_whose_boxes_come_with_them(parts):
    model, views = parts
    maps, targets = feature_cache.FeatureCache(model, views, SIZE, LANES, REUSE).batch(request(7)).unpack()
    fresh = views.batch(range(16))
    features = model.features(fresh.pixels)
    for lane, target in enumerate(targets):
        view = next(i for i, other in enumerate(fresh.targets) if torch.equal(other.boxes, target.boxes))
        for cached, level in zip(maps, features, strict=True):
            torch.testing.assert_close(cached[lane], level[view].detach(), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("chunk_pixels", [600_000, 500], ids=["small views", "views larger than a chunk"])
def test_a_step_does_not_depend_on_the_steps_before_and_the_store_stays_small(
    chunk_pixels, parts, monkeypatch
):
    model, views = parts
    monkeypatch.setattr(feature_cache, "_CHUNK_PIXELS", chunk_pixels)
    monkeypatch.setattr(feature_cache, "_MAX_VIEWS", 24)
    unbroken, computed = feature_cache.FeatureCache(model, views, SIZE, LANES, REUSE), []
    monkeypatch.setattr(
        views, "batch", lambda numbers, _, load=views.batch: computed.extend(numbers) or load(numbers)
    )
    for step in range(120):
        maps, _ = unbroken.batch(request(step)).unpack()
        assert sum(len(targets) for _, targets in unbroken._chunks.values()) <= 24
    assert len(set(computed)) == len(computed) == pytest.approx(120 * LANES / REUSE, rel=0.15)
    resumed, _ = feature_cache.FeatureCache(model, views, SIZE, LANES, REUSE).batch(request(119)).unpack()
    torch.testing.assert_close(resumed, maps, rtol=0, atol=0)


@pytest.mark.parametrize("is_cached", [False, True])
def test_the_end_of_a_run_sees_no_mosaic(is_cached, parts, tmp_path):
    dataset = read_dataset(generate_dataset(tmp_path / "data", replace(SCENES, objects=(1, 1)), train=8))
    info, config = describe("team-nano", dataset, (64, 64)), AugmentConfig(mosaic=1, mild=0.25)
    views = AugmentedImages(dataset.splits["train"], dataset.classes, info, config, seed=0)
    cache = feature_cache.FeatureCache(parts[0], views, (64, 64), LANES, REUSE) if is_cached else None
    batches = feature_cache.Batches(views, cache, in_loader=True)

    def most_objects(progress):
        loaded = (batches.load(request(step, progress), True) for step in range(6))
        return max(len(t.labels) for b in loaded for t in batches.complete(b, True, "cpu").targets)

    assert most_objects(0.7) > 1 == most_objects(0.8)
