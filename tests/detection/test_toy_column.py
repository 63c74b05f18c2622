import json

import numpy as np

from teamdetr.detection.core.columns import COLUMNS
from tests.detection.quick import NANO, as_flags, scenes
from tests.detection.weight_column import WEIGHTS


def test_a_new_column_goes_from_a_coco_file_through_mosaics_to_predict_json(tmp_path, monkeypatch, run_cli):
    monkeypatch.setitem(COLUMNS, "weights", WEIGHTS)
    data = scenes(tmp_path / "data", train=48, val=8, test=0)
    for file in data.rglob("*.json"):
        coco = json.loads(file.read_text())
        kilograms = {category["id"]: 1 + 2 * n for n, category in enumerate(coco["categories"])}
        for annotation in coco["annotations"]:
            annotation["kilograms"] = kilograms[annotation["category_id"]]
        file.write_text(json.dumps(coco))
    by_name = {category["name"]: kilograms[category["id"]] for category in coco["categories"]}

    settings = NANO | {"architecture.columns": "[weights]", "train.validations": 1}
    assert run_cli("train", data, "--epochs", 10, "--out", tmp_path / "run", *as_flags(settings))[0] == 0
    status, output, _ = run_cli("predict", tmp_path / "run", data, "--json", "--out", tmp_path / "found")
    found = [each for line in output.splitlines() for each in json.loads(line)["detections"]]
    assert status == 0 and {each["label"] for each in found} == by_name.keys()
    assert np.median([abs(each["kilograms"] - by_name[each["label"]]) for each in found]) < 0.3
