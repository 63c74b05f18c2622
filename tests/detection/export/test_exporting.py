import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from teamdetr import Detector
from teamdetr.detection.core.provenance import Provenance
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.export import exporting, tracing
from teamdetr.detection.export.exporting import export_predictor
from teamdetr.detection.inference.runtimes import load
from teamdetr.detection.models.presets import PRESETS
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.errors import InputError, TeamDetrError
from tests.detection.export.models import (
    CLASSES,
    EXAMPLES,
    assert_no_local_path,
    assert_same_detections,
    predictor,
    run_alone,
    shrunk,
)

SLOW = (
    "team-pico",
    "team-small",
    "dino-4scale-1stage-r50",
    "dn-detr-r50",
    "dab-detr-r101",
    "team-dab-detr-r101",
)
EVERY_MODEL = [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in PRESETS]


@pytest.fixture
def photos(tmp_path):
    """Wide, tall, and stored sideways with an EXIF orientation."""
    rng, sideways = np.random.default_rng(0), Image.Exif()
    sideways[0x0112] = 6
    paths = [tmp_path / name for name in ("wide.png", "tall.png", "turned.jpg")]
    for path, shape in zip(paths, [(50, 130, 3), (90, 77, 3), (60, 80, 3)], strict=True):
        exif = sideways if path.suffix == ".jpg" else Image.Exif()
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(path, exif=exif)
    return paths


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_onnxruntime_gives_pytorchs_outputs_at_other_batch_and_image_sizes(name, onnx_export):
    module, info = shrunk(name)
    session = load("onnxruntime").InferenceSession(onnx_export(name)[1])
    for batch, size in [(1, (30, 333)), (5, (97, 64))]:
        generator = torch.Generator().manual_seed(batch)
        pixels = torch.randn(batch, 3, *(info.preprocessing.size or size), generator=generator)
        logits, boxes = session.run(["logits", "boxes"], {"pixels": pixels.numpy()})
        with torch.no_grad():
            wanted = module(pixels)
        assert logits.dtype == boxes.dtype == np.float32
        np.testing.assert_allclose(logits, wanted.logits, atol=1e-3)
        np.testing.assert_allclose(boxes, wanted.boxes, atol=1e-3)


def test_the_file_is_valid_describes_itself_and_holds_no_local_path(onnx_export):
    _, file = onnx_export("team-nano")
    model = load("onnx").load(file)
    load("onnx").checker.check_model(model, full_check=True)
    about = json.loads({entry.key: entry.value for entry in model.metadata_props}["teamdetr"])
    assert (about["format_version"], about["classes"], about["threshold"]) == (1, list(CLASSES), 0.3)
    assert (about["preprocessing"]["size"], about["scoring"]) == ([64, 96], "sigmoid")
    shapes = [
        [d.dim_param or d.dim_value for d in out.type.tensor_type.shape.dim] for out in model.graph.output
    ]
    assert shapes == [["batch", 12, 5], ["batch", 12, 4]]
    assert Detector.load(file).info.provenance == shrunk("team-nano")[1].provenance
    assert_no_local_path(file)


@pytest.mark.parametrize(("name", "options"), [("team-nano", {"iou": 0.3}), ("detr-r50", {})])
def test_predict_and_the_example_find_what_the_model_finds(name, options, onnx_export, photos, run_cli):
    folder, file = onnx_export(name, **options)
    wanted, found = (
        [json.dumps(one.to_dict()) for one in Detector.load(folder).predict(photos, 0, **options)],
        run_cli("predict", file, *photos, "--json", "--threshold", 0)[1].splitlines(),
    )
    example = run_alone(EXAMPLES / "run_onnx.py", file, *photos, "--threshold", "0").splitlines()
    assert len(wanted) == len(photos)
    for lines in (found, example):
        for line, wanted_line in zip(lines, wanted, strict=True):
            assert_same_detections(json.loads(line), json.loads(wanted_line))


@pytest.mark.parametrize("name", ["team-nano", "team-dab-detr-r50"])
def test_an_openvino_folder_predicts_alike_after_it_is_moved(name, onnx_export, photos, tmp_path):
    model = Detector.load(onnx_export(name)[0])
    model.predict(photos[0])  # what prediction caches must not disturb the export
    assert model.export(tmp_path / "made", "openvino") == tmp_path / "made" / "model.xml"
    assert_no_local_path(tmp_path / "made" / "model.xml")
    exported = Detector.load((tmp_path / "made").rename(tmp_path / "moved é"))
    assert (exported.classes, exported.threshold) == (model.classes, model.threshold)
    for photo in photos:
        assert_same_detections(exported.predict(photo, 0).to_dict(), model.predict(photo, 0).to_dict())
    pixels = torch.randn(4, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(exported.module(pixels).boxes, model.module(pixels).boxes.detach(), atol=1e-3)
    with pytest.raises(InputError, match="exported already"):
        export_predictor(exported.predictor, tmp_path / "again.onnx")


def test_an_export_that_finishes_second_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_write_checked", lambda *_: (tmp_path / "m.onnx").touch())
    with pytest.raises(InputError, match="exists already"):
        export_predictor(predictor("team-nano"), tmp_path / "m.onnx")
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("m.onnx", 0)]


def test_an_export_of_a_run_without_provenance_lists_the_runs_training_images(scenes, tmp_path):
    module, info = shrunk("team-nano")
    save_model(tmp_path / "run" / "model", module, replace(info, provenance=Provenance()))
    (tmp_path / "run" / "config.yaml").write_text(json.dumps({"data": str(scenes)}))
    provenance = Detector.load(Detector.load(tmp_path / "run").export(tmp_path / "m.onnx")).info.provenance
    for split, samples in read_dataset(scenes).splits.items():
        assert {provenance.has_seen(sample.digest) for sample in samples} == {split == "train"}


def test_a_users_own_predictor_is_told_why_it_cannot_be_exported(tmp_path):
    class Mine:
        info = shrunk("team-nano")[1]

        def detect(self, images, at_least=0): ...

    with pytest.raises(InputError, match="cannot be exported, since only teamdetr's own"):
        export_predictor(Mine(), tmp_path / "mine.onnx")


def test_a_graph_that_is_right_only_for_one_image_is_never_written(tmp_path, monkeypatch):
    record = tracing.by_recording

    def faulty(network, example, free):
        mixing = tracing.LastLayer(network.model)
        mixing.register_forward_pre_hook(lambda _, inputs: inputs[0].flip(0))
        return record(mixing, example, free)

    monkeypatch.setattr(tracing, "by_recording", faulty)
    monkeypatch.setattr(tracing, "by_symbols", faulty)
    with pytest.raises(TeamDetrError, match=r"differs from PyTorch by .* on 3 image"):
        export_predictor(predictor("detr-r50"), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_check_ignores_the_order_of_queries_but_not_a_lost_or_undefined_one():
    rows = torch.rand(2, 6, 7, generator=torch.Generator().manual_seed(0))
    assert tracing.difference(rows.flip(1), rows) == 0
    assert tracing.difference(rows[:, [0, 0, 2, 3, 4, 5]], rows) > 0.1
    assert tracing.difference(rows.index_fill(1, torch.tensor(0), torch.nan), rows) == torch.inf


@pytest.mark.slow
def test_torch_export_takes_over_where_the_older_tracer_is_gone(tmp_path, monkeypatch, photos, onnx_export):
    folder, _ = onnx_export("detr-r50")

    def gone(*_):
        raise NotImplementedError("removed")

    monkeypatch.setattr(tracing, "by_recording", gone)
    file = Detector.load(folder).export(tmp_path / "model.onnx")
    assert_same_detections(*(Detector.load(m).predict(photos[0], 0).to_dict() for m in (file, folder)))
    assert_no_local_path(file)
    convolutions = [node.name for node in load("onnx").load(file).graph.node if node.op_type == "Conv"]
    assert convolutions[0].startswith("/model/backbone/")  # by which int8 finds the backbone


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "taken.onnx"], "exists already"),
        (["--out", "taken.xml"], "taken.bin: exists already"),
        (["--out", "taken.onnx/inner/new.onnx"], "cannot be written"),
        (["--out", "new.xml", "--format", "onnx"], "ends in .onnx"),
        (["--out", "new", "--format", "onx"], "Did you mean 'onnx'"),
        (["--out", "new", "--int8"], "Add --data"),
        (["--out", "new", "--max-drop", "nan"], "max_drop"),
        (["--out", "new", "--threshold", "30"], "from 0 to 1"),
        (["--out", "new.onnx", "--data", "absent"], "absent"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(
    arguments, message, onnx_export, run_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("taken.onnx", "taken.bin"):
        Path(name).write_text("mine")
    status, _, error = run_cli("export", onnx_export("team-nano")[0], *arguments)
    assert status == 2
    assert message in error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "taken.onnx": "mine",
        "taken.bin": "mine",
    }
