"""Parity beyond the reference vectors: other weights, and image sizes down to a single cell."""

import pytest
import torch

from teamdetr.detection.storage.importers import open_model
from tests.detection.models import literal
from tests.detection.reference import Vector

DESIGNS = ["anchor-detr-r50", "team-dino-4scale-1stage-r50", "dn-detr-r50", "team-dab-detr-r50"]
BATCHES = [[(129, 95), (33, 161), (64, 64)], [(31, 200)]]


def assert_within_the_vectors_tolerances(logits, boxes, wanted_logits, wanted_boxes):
    torch.testing.assert_close(logits, torch.as_tensor(wanted_logits), atol=3e-3, rtol=0)
    torch.testing.assert_close(boxes, torch.as_tensor(wanted_boxes), atol=2e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
@torch.no_grad()
def test_other_seeds_and_sizes_agree_with_a_second_implementation(name, shared, tmp_path):
    vector = Vector(shared, name)
    config, want = vector.manifest["config"], vector.want
    logits, boxes = literal.predict(config, vector.tensors(), *vector.batch())
    assert_within_the_vectors_tolerances(logits[..., ::13], boxes, want["logits"], want["boxes"])

    seed = 1002 + DESIGNS.index(name)
    path = vector.write_checkpoint(tmp_path / "checkpoint.pth", seed)
    model, tensors = open_model(path)[0], vector.tensors(seed)
    path.unlink()
    for sizes in BATCHES:
        pixels, padding = vector.batch(sizes, seed)
        ours = model(pixels, padding if padding.any() else None)
        wanted = literal.predict(config, tensors, pixels, padding)
        assert_within_the_vectors_tolerances(ours.logits, ours.boxes, *wanted)
