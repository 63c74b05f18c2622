"""Shrunk models to export, and a comparison of what two of them find."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.core.provenance import Provenance
from teamdetr.detection.data.synthetic import SceneConfig
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.storage.model_folder import save_model
from tests.detection.shapes.darts import SKELETON
from tests.detection.tiny import shaken, tiny_model

EXAMPLES = Path(__file__).parents[3] / "examples"
CLASSES = (*SceneConfig().classes[:3], None, 'a "b" <c> & 猫')


def shrunk(name, backbone="test_resnet"):
    """``name`` is a preset's, or "masks" or "shapes" for a team-nano that gives those."""
    columns = {"masks": ("masks",), "shapes": ("rotated", "keypoints")}.get(name, ())
    name = "team-nano" if columns else name
    if name not in ("team-nano", "team-pico", "team-small"):
        module = tiny_model(name, len(CLASSES), detections=20)
        preprocessing = Preprocessing(short_side=72, cap=100)
    else:
        torch.manual_seed(0)
        chosen = {"backbone.name": backbone} if name == "team-nano" else {}
        sizes = {"width": 16, "num_queries": 12, "detections": 20, "decoder_layers": 1, "num_keypoints": 3}
        sizes |= dict.fromkeys(columns, True)
        module = create_model(name, len(CLASSES), chosen | sizes, pretrained=False)
        preprocessing = Preprocessing(mode="stretch", size=(64, 96))
    ids = tuple(range(len(CLASSES)))
    info = ModelInfo(
        provenance=Provenance(run="first", images=("0123456789abcdef",)),
        name=name,
        classes=CLASSES,
        category_ids=ids,
        preprocessing=preprocessing,
        threshold=0.3,
        columns=columns,
        layouts={"keypoints": SKELETON.to_json()} if "keypoints" in columns else {},
    )
    return shaken(module).eval(), info


def predictor(name, **options):
    return ModelPredictor(*shrunk(name, **options), torch.device("cpu"))


def saved(name, folder):
    save_model(folder, *shrunk(name))
    return folder


def assert_same_detections(found, wanted, within=(1e-4, 0.02)):
    """Of two records as ``predict --json`` prints them. Nearly equal scores may come in either order."""
    assert (found["width"], found["height"]) == (wanted["width"], wanted["height"])
    assert len(found["detections"]) == len(wanted["detections"]) > 0
    for one in wanted["detections"]:
        assert any(
            other["label"] == one["label"]
            and abs(other["score"] - one["score"]) < within[0]
            and all(
                np.allclose(other[key], one[key], atol=within[1])
                for key in one.keys() & {"box", "corners", "keypoints"}
            )
            for other in found["detections"]
        ), one


def assert_no_local_path(file):
    for place in (file.parent, EXAMPLES.parent, tempfile.gettempdir() + os.sep, sys.prefix, "site-packages"):
        assert os.fsencode(place) not in file.read_bytes()


def run_alone(script, *arguments):
    """What a script prints where PyTorch, ONNX and teamdetr are not installed."""
    alone = (
        "import runpy, sys; sys.modules.update(torch=None, teamdetr=None, onnx=None); del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return subprocess.check_output([sys.executable, "-c", alone, script, *arguments], text=True)
