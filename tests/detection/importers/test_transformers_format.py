"""transformers is the oracle: it writes the folders, and its outputs must be ours."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.importers.class_names import COCO_CLASSES
from teamdetr.detection.storage.importers.transformers_format import own_key
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError
from tests.detection.reference import Vector

transformers = pytest.importorskip("transformers")

KINDS = {"detr": "Detr", "conditional": "ConditionalDetr", "dab": "DabDetr"}


def peer_model(family, **options):
    config = getattr(transformers, f"{KINDS[family]}Config")(**options)
    return getattr(transformers, f"{KINDS[family]}ForObjectDetection")(config).eval()


def small_peer(family, own_resnet=False):
    torch.manual_seed(0)
    if own_resnet:
        shape = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
        backbone = transformers.ResNetConfig(**shape, out_features=["stage4"])
    else:
        backbone = transformers.TimmBackboneConfig(backbone="resnet18", out_indices=[4])
    peer = peer_model(
        family,
        backbone_config=backbone,
        **{"hidden_size" if family == "dab" else "d_model": 32},
        **{f"{part}_layers": 2 for part in ("encoder", "decoder")},
        **{f"{part}_attention_heads": 4 for part in ("encoder", "decoder")},
        **{f"{part}_ffn_dim": 48 for part in ("encoder", "decoder")},
        num_queries=7,
        id2label={0: "N/A", 1: "cat", 2: "dog"},
    )
    for key, parameter in peer.named_parameters():  # its own draws are too small to show a slip
        if "backbone" not in key:
            parameter.data += torch.randn_like(parameter) * (0.2 if parameter.shape[-1] > 4 else 1)
    return peer


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    small_peer("dab").save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("family", "own_resnet"), [("detr", True), ("conditional", False), ("dab", False)])
@torch.no_grad()
def test_outputs_equal_transformers_on_random_weights(family, own_resnet, tmp_path):
    peer = small_peer(family, own_resnet)
    peer.save_pretrained(tmp_path)
    model, info = open_model(tmp_path)
    assert (info.classes, info.category_ids) == ((None, "cat", "dog"), (None, 1, 2))

    pixels, padding = torch.randn(2, 3, 97, 130), torch.zeros(2, 97, 130, dtype=torch.bool)
    padding[0, 60:], padding[1, :, 70:] = True, True
    ours, theirs = model(pixels, padding), peer(pixels, (~padding).long())
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.boxes, theirs.pred_boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "yolos"}, "describes a 'yolos' model"),
        ({"dilation": True}, "DC5"),
        ({"num_patterns": 3}, "pattern embeddings"),
        ({"temperature_width": 5}, "different temperatures"),
        ({"activation_function": "swish"}, "activation"),
    ],
)
def test_other_variants_are_refused_by_name(saved, tmp_path, change, message):
    shutil.copy(saved / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((saved / "config.json").read_text()) | change)
    )
    with pytest.raises(InputError, match=message):
        open_model(tmp_path)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"size": {"shortest_edge": 480, "longest_edge": 640}}, Preprocessing(short_side=480, cap=640)),
        ({"size": 600, "max_size": 900}, Preprocessing(short_side=600, cap=900)),
        ({"size": {"height": 64, "width": 96}}, Preprocessing(mode="stretch", size=(64, 96))),
    ],
)
def test_an_older_folder_keeps_its_preprocessing(saved, tmp_path, options, expected):
    shutil.copy(saved / "config.json", tmp_path)
    torch.save(load_file(saved / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(options))
    assert open_model(tmp_path)[1].preprocessing == expected


@pytest.mark.slow
@pytest.mark.parametrize("family", KINDS)
@torch.no_grad()
def test_transformers_agrees_with_the_vectors_and_with_us_at_other_sizes(family, shared, tmp_path):
    vector = Vector(shared, "detr-r50" if family == "detr" else f"{family}-detr-r50")
    model, _ = open_model(vector.write_checkpoint(tmp_path / "checkpoint.pth"))
    template, state = peer_model(family, num_labels=91), model.state_dict()
    template.save_pretrained(tmp_path)
    keys = list(load_file(tmp_path / "model.safetensors"))
    save_file({key: state[own_key(key, family)].contiguous() for key in keys}, tmp_path / "filled")
    (tmp_path / "filled").replace(tmp_path / "model.safetensors")
    peer = type(template).from_pretrained(tmp_path).eval()

    pixels, padding = vector.batch()
    theirs = peer(pixels, (~padding).long())
    np.testing.assert_allclose(theirs.pred_boxes, vector.want["boxes"], atol=2e-4, rtol=0)
    np.testing.assert_allclose(theirs.logits[..., ::13], vector.want["logits"], atol=3e-3, rtol=0)

    pixels, padding = vector.batch([(129, 95), (33, 260), (64, 64)], seed=11)
    ours, theirs = model(pixels, padding), peer(pixels, (~padding).long())
    torch.testing.assert_close(ours.logits, theirs.logits, atol=3e-3, rtol=0)
    torch.testing.assert_close(ours.boxes, theirs.pred_boxes, atol=2e-4, rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_the_released_detr_equals_transformers_on_a_photograph(shared):
    try:
        model, info = open_model("facebook/detr-resnet-50")
    except DownloadError as error:
        pytest.skip(str(error))
    assert (info.name, info.classes) == ("detr-r50", COCO_CLASSES)
    peer = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    photograph = min((shared / "data" / "coco_val2017_subset").rglob("*.jpg"))
    prepare = info.preprocessing
    rgb = np.asarray(prepare.resize(Image.open(photograph).convert("RGB")))
    pixels = torch.tensor((rgb / 255 - prepare.mean) / prepare.std).float().permute(2, 0, 1)[None]
    ours, theirs = model(pixels), peer(pixels)
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.boxes, theirs.pred_boxes, atol=1e-3, rtol=0)
