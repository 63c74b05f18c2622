"""The configs of the paper's tables, and whole runs of shrunk models on COCO's folder layout."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

import teamdetr
from teamdetr.detection.models.presets import preset
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.importers.class_names import COCO_CLASSES, imported_info
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.detection.teams import PreferenceTracker
from teamdetr.detection.training.planning import choose_model
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.folder import read_history
from teamdetr.settings import build, collect
from tests.detection.tiny import SHRUNK, info_for, shaken, tiny_model

CONFIGS = Path(__file__).parents[2] / "configs"
QUICK = {"image_size": 64, "train.batch_size": 4, "train.device": "cpu", "report": False}
SMALL = QUICK | {f"architecture.{key}": value for key, value in SHRUNK.items()}
STILL = {"train.epochs": 1, "train.lr": 1e-12}  # a run that ends with the weights that it began with

WITH_TEAMS = [("dn-detr-r50", 12), ("dino-4scale-1stage-r50", 12)]
WITH_TEAMS += [(f"dab-detr-r{depth}", epochs) for depth in (50, 101) for epochs in (12, 50)]
TABLE_1 = [(f"{kind}detr-r50", 12) for kind in ("", "anchor-", "conditional-")]
TABLE_1 += [(prefix + name, epochs) for name, epochs in WITH_TEAMS for prefix in ("", "team-")]


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """As COCO 2017 unpacks: with captions and keypoints, gaps in the ids, a crowd and an empty image."""
    root, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    categories = [{"id": slot, "name": name} for slot, name in enumerate(COCO_CLASSES) if name]
    (root / "annotations").mkdir()
    for split, first in (("train2017", 10), ("val2017", 20)):
        (root / split).mkdir()
        images, objects = [], []
        for number, (width, height) in enumerate([(80, 60), (50, 90), (64, 64), (120, 40)], first):
            images.append({"id": number, "file_name": f"{number:012}.jpg", "width": width, "height": height})
            picture = Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))
            picture.save(root / split / images[-1]["file_name"])
            for category, side, is_crowd in [(1, 8, 0), (18, 20, 0), (90, 34, 0), (1, 30, 1)][
                : number % 10 * 2
            ]:
                box = {"bbox": [3, 4, side, side], "area": side**2, "iscrowd": is_crowd}
                objects.append({"id": len(objects) + 1, "image_id": number, "category_id": category, **box})
        for task, annotations in (("instances", objects), ("captions", []), ("person_keypoints", [])):
            content = {"images": images, "annotations": annotations, "categories": categories}
            (root / "annotations" / f"{task}_{split}.json").write_text(json.dumps(content))
    return root


def load(path):
    asked = build(DetectionSettings, collect(DetectionSettings, path))
    assert asked.recipe == "paper"
    return asked, choose_model(asked, None).config


def test_each_row_of_table_1_has_a_config_that_changes_nothing_in_its_model():
    found = {path.stem: load(path) for path in (CONFIGS / "table1").iterdir()}
    assert {stem: (asked.train.epochs, config) for stem, (asked, config) in found.items()} == {
        f"{name}-{epochs}e": (epochs, preset(name)) for name, epochs in TABLE_1
    }


def test_the_rows_of_table_2_add_one_part_at_a_time():
    configs = [load(path)[1] for path in sorted((CONFIGS / "table2").iterdir())]
    assert [(c.team.grouping and c.team.scale, c.team.position, c.team.preference) for c in configs] == [
        (False, False, False),
        ("absolute", False, False),
        ("relative", False, False),
        ("relative", True, False),
        ("relative", True, True),
    ]
    assert (configs[0], configs[-1]) == (preset("dab-detr-r50"), preset("team-dab-detr-r50"))


def test_twelve_epochs_follow_the_published_schedule_with_91_slots(coco, tmp_path, monkeypatch):
    taus, start = [], PreferenceTracker.__init__
    monkeypatch.setattr(PreferenceTracker, "__init__", lambda self, tau: start(self, taus.append(tau) or tau))
    config, run = CONFIGS / "table1" / "team-dab-detr-r50-12e.yaml", tmp_path / "run"
    detector = teamdetr.train(coco, config=config, out=run, set=SMALL)

    assert [line["lr"] for line in read_history(run)] == pytest.approx([1e-4] * 8 + [1e-5] * 4)
    assert taus == [300] * 8 + [100] * 4
    train = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))["train"]
    published = {"optimizer": "adamw", "weight_decay": 1e-4, "clip": 0.1, "average": None, "seed": 42}
    assert {key: train[key] for key in published} == published
    assert open_model(run)[1].classes == COCO_CLASSES
    assert detector.module(torch.zeros(1, 3, 64, 64)).logits.shape == (1, 12, 91)

    detector.evaluate(coco, save_predictions=tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_bytes())
    assert {result["image_id"] for result in results} == {20, 21, 22, 23}
    assert all(COCO_CLASSES[result["category_id"]] for result in results)


@pytest.mark.parametrize(
    "row",
    [
        *(f"table1/{name}-12e" for name in ("detr-r50", "anchor-detr-r50", "conditional-detr-r50")),
        *(f"table1/team-{name}-12e" for name in ("dn-detr-r50", "dino-4scale-1stage-r50")),
        "table2/s2-absolute-groups",
    ],
)
def test_a_row_of_each_family_trains(row, coco, tmp_path):
    teamdetr.train(coco, config=CONFIGS / f"{row}.yaml", epochs=1, out=tmp_path, set=SMALL)
    (line,) = read_history(tmp_path)
    assert 0 < line["loss"] < np.inf
    assert open_model(tmp_path)[1].classes == COCO_CLASSES


def test_fine_tuning_with_other_classes_and_more_queries_keeps_what_it_can(coco, tmp_path, messages):
    source = shaken(tiny_model("team-dab-detr-r50"))
    save_model(tmp_path / "source", source, info_for("dog", "unicorn", "person"))
    more = QUICK | STILL | {"architecture.num_queries": 24}
    teamdetr.train(coco, weights=tmp_path / "source", out=tmp_path / "run", set=more)

    model, info = open_model(tmp_path / "run")
    rows = [info.classes.index(name) for name in ("dog", "person")]
    torch.testing.assert_close(model.decoder.class_head.weight[rows], source.decoder.class_head.weight[::2])
    for team, count in enumerate(source.teams.sizes):
        own, given = (m.get_anchors()[m.teams.of_query == team] for m in (model, source))
        torch.testing.assert_close(own[:count], given)
    assert "keep their weights: person, dog." in messages.text
    assert "Queries that keep their weights: 12 of 24" in messages.text


def test_detr_starts_the_backbone_and_encoder_of_a_team_model(coco, tmp_path, messages):
    source = shaken(tiny_model("detr-r50", 91))
    save_model(tmp_path / "detr", source, imported_info("detr-r50", COCO_CLASSES))
    settings = SMALL | STILL | {"architecture.backbone.weights": "absent/weights.pth"}  # never asked for
    teamdetr.train(
        coco, model="team-dab-detr-r50", weights=tmp_path / "detr", out=tmp_path / "run", set=settings
    )

    trained = load_file(tmp_path / "run" / "model" / "model.safetensors")
    given = {key: value for key, value in source.state_dict().items() if not key.startswith("decoder.")}
    torch.testing.assert_close({key: trained[key] for key in given}, given)
    assert "Loaded: backbone, encoder" in messages.text
    assert ", decoder. Classes" in messages.text
