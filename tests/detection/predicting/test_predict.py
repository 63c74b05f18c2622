import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from teamdetr import Detector, InputError
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.inference.batches import predict_files
from tests.detection.predicting.stand_ins import (
    assert_refused,
    json_lines,
    noise,
    painted,
    rows_of,
    save_tiny_model,
)

ROWS = [("blue", 50, 30, 90, 60), ("red", 8, 4, 30, 20)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(image, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)
    return Path(name)


def sideways(image):
    """As a phone stores it, and the options that save its orientation."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def test_json_has_the_agreed_keys_and_writes_no_file(run_cli, finder):
    status, out, err = run_cli("predict", "any", save(painted(ROWS), "a.png"), "--json")
    score = pytest.approx(0.9)
    found = [{"box": list(box), "score": score, "label": name} for name, *box in ROWS[::-1]]
    assert (status, err) == (0, "")
    assert json_lines(out) == [{"file": "a.png", "width": 96, "height": 64, "detections": found}]
    assert list(Path().iterdir()) == [Path("a.png")]


def test_by_default_each_call_gets_a_new_folder(run_cli, finder):
    save(painted(ROWS), "in/a.png")
    save(painted([]), "in/deeper/b.png")
    Path("in/notes.txt").touch()
    for folder in (Path("runs/predict"), Path("runs/predict-2")):
        status, out, _ = run_cli("predict", "any", "in")
        assert status == 0
        assert out.splitlines() == [
            f"{Path('in/a.png')}: 1 red, 1 blue",
            f"{Path('in/deeper/b.png')}: nothing",
        ]
        assert sorted(file.name for file in folder.iterdir()) == ["a.jpg", "b.jpg", "detections.jsonl"]
        assert rows_of(json_lines((folder / "detections.jsonl").read_text())[0]) == ROWS


def test_one_bad_image_costs_only_that_image(run_cli, model):
    for name in "abcd":
        save(noise(), f"in/{name}.jpg")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:900])
    Path("in/c.jpg").write_text("not an image")
    status, out, err = run_cli("predict", model, "in", "--json", "--out", "out")
    assert status == 2
    assert [Path(record["file"]).name for record in json_lines(out)] == ["a.jpg", "d.jpg"]
    assert json_lines(Path("out/detections.jsonl").read_text()) == json_lines(out)
    assert "b.jpg" in err and "c.jpg" in err and "2 of 4" in err
    assert sorted(file.name for file in Path("out").iterdir()) == ["a.jpg", "d.jpg", "detections.jsonl"]


def test_inputs_of_one_name_get_a_picture_each(run_cli, finder):
    names = ["x/a.png", "y/a.png", "y/a.bmp", "a-2.png", "z/A.png"]
    for width, name in enumerate(names, 400):
        save(painted([], (width, 50)), name)
    _, out, _ = run_cli("predict", "any", *names, names[0], "--json", "--out", "out")
    assert [Image.open(record["output"]).width for record in json_lines(out)] == [400, 401, 402, 403, 404]


def test_outputs_never_replace_anything(run_cli, finder):
    for name in ("in/a.jpg", "in/a-2.jpg"):
        save(painted(ROWS), name)
    Path("in/detections.jsonl").write_text("mine")
    before = {file: file.read_bytes() for file in Path("in").iterdir()}
    assert run_cli("predict", "any", "in", "--out", "in")[0] == 0
    assert {file: file.read_bytes() for file in before} == before
    assert len(list(Path("in").iterdir())) == 6


def test_an_interrupted_job_keeps_its_records(finder):
    records = predict_files(finder, [save(painted(ROWS), f"{n}.png") for n in range(3)], None, Path("out"))
    first = next(records)
    with pytest.raises(KeyboardInterrupt):
        records.throw(KeyboardInterrupt())
    assert json_lines(Path("out/detections.jsonl").read_text()) == [first]


@pytest.mark.parametrize("kind", ["16-bit", "CMYK", "palette", "alpha", "EXIF"])
def test_the_model_sees_any_kind_of_file_as_its_clean_version(run_cli, model, kind):
    clean, options = noise(), {}
    if kind == "16-bit":
        clean = clean.convert("L")
        odd = Image.fromarray(np.asarray(clean).astype(np.uint16) * 257)
    elif kind == "palette":
        odd = clean.quantize()
        clean = odd.convert("RGB")
    elif kind == "alpha":
        odd = clean.convert("RGBA")
        odd.paste((9, 99, 9, 0), (0, 0, 30, 30))
        clean.paste("white", (0, 0, 30, 30))
    else:
        odd, options = sideways(clean) if kind == "EXIF" else (clean.convert("CMYK"), {})
    path = save(odd, "odd.tif" if kind == "CMYK" else "odd.png", **options)
    paths = save(clean, "clean.png"), path, save(noise(seed=1), "other.png")
    wanted, got, other = json_lines(run_cli("predict", model, *paths, "--json", "--out", "out")[1])

    assert got["detections"] == wanted["detections"] != other["detections"]
    assert (got["width"], got["height"]) == (80, 60)
    assert Path(got["output"]).read_bytes() == Path(wanted["output"]).read_bytes()
    assert rows_of(Detector.load(model).predict(Image.open(path))) == rows_of(wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such file names")
def test_odd_names_stay_text(run_cli):
    classes = ("[red]<b>$x$", "猫 \x1b[2J\n", '../"q"')
    names = ["[bold]%s {0}.png", "ü 猫\n\x1b[2J.png", "latin-\udce9.png", "猫" * 83 + ".png", "-.png"]
    for name in names:
        save(noise(), Path("in", name))
    model = save_tiny_model(Path("model"), classes)

    status, out, _ = run_cli("predict", model, "in", "--json", "--out", "out", "--save-dataset", "data")
    assert status == 0
    assert {Path(record["file"]).name for record in json_lines(out)} == set(names)
    assert {one["label"] for one in json_lines(out)[0]["detections"]} == set(classes)
    assert len(list(Path("out").glob("*.jpg"))) == len(read_dataset("data").splits["train"]) == len(names)

    status, out, _ = run_cli("predict", model, "in")
    assert (status, out.count("\n")) == (0, len(names))
    assert "[bold]%s {0}.png" in out and "[red]<b>$x$" in out and "\x1b" not in out


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (70_000, 2)])
def test_any_shape_of_image_gets_a_picture(run_cli, model, size):
    status, out, _ = run_cli("predict", model, save(noise(size), "a.png"), "--json", "--out", "out")
    (record,) = json_lines(out)
    picture, boxes = Image.open(record["output"]), np.array([row[1:] for row in rows_of(record)])
    assert status == 0 and picture.width * size[1] == picture.height * size[0]
    assert (boxes >= 0).all() and (boxes <= size * 2).all()


def test_the_threshold_is_the_models_unless_given(run_cli, finder):
    path = save(painted(ROWS), "a.png")
    counts = [
        len(json_lines(run_cli("predict", "any", path, "--json", *flags)[1])[0]["detections"])
        for flags in ((), ("--threshold", 0), ("--threshold", 0.95))
    ]
    assert counts == [2, 2, 0]


def test_bad_input_gives_one_message(run_cli, model):
    good = save(noise(), "in/a.png").parent
    save(noise(), "in/b.png")
    Path("empty").mkdir()
    Path("bad.jpg").write_text("?")
    assert_refused(run_cli("predict", model, good, "absent.png"), "absent.png", "no such")
    assert_refused(run_cli("predict", model, "empty"), "empty", "no images")
    assert_refused(run_cli("predict", model, "bad.jpg"), "bad.jpg", "not an image")
    assert_refused(run_cli("predict", "empty", good), "holds no model")
    assert_refused(run_cli("predict", model, good, "--out", "bad.jpg"), "bad.jpg", "output folder")
    assert_refused(run_cli("predict", model, good, "--tile", -3), "at least 32")
    for threshold in (50, "nan"):
        assert_refused(run_cli("predict", model, good, "--threshold", threshold), "from 0 to 1")
    assert_refused(run_cli("predict", model, good, "--save-dataset", good), "not an empty folder")
    assert_refused(run_cli("predict", model, good, "--save-dataset", "d", "--format", "yollo"), "'yolo'")
    assert_refused(run_cli("predict", model, good, "--save-dataset", "d", "--out", "d"), "another folder")
    Path("clip.mp4").touch()
    assert_refused(run_cli("predict", model, "clip.mp4", "--save-dataset", "d"), "is a video")
    assert not Path("runs").exists()


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_predictions_load_again_as_a_dataset(run_cli, finder, format):
    turned, options = sideways(painted(ROWS))
    save(turned, "in/x/a.png", **options)
    save(painted(ROWS[:1]), "in/y/a.png")
    save(painted([]), "in/z/empty.png")
    Path("in/bad.png").touch()
    assert run_cli("predict", "any", "in", "--save-dataset", "data", "--format", format)[0] == 2

    dataset = read_dataset("data")
    read = {
        sample.path.name: sorted(
            (dataset.classes[label], *box)
            for label, box in zip(
                sample.objects.labels, sample.objects.boxes_xyxy.round(2).tolist(), strict=True
            )
        )
        for sample in dataset.splits["train"]
    }
    assert (dataset.format, dataset.warnings) == (format, ())
    assert read == {"a.png": ROWS, "a-2.png": ROWS[:1], "empty.png": []}
    assert finder.evaluate("data")["AP"] == pytest.approx(1)


def test_prelabelling_from_python(finder, messages):
    path = save(painted(ROWS), "a.png")
    assert len(read_dataset(finder.prelabel([path], "data", "yolo")).splits["train"][0].objects) == 2
    finder.prelabel(path, "strict", threshold=1)
    assert "lower threshold" in messages.text
    with pytest.raises(InputError, match="not an empty folder"):
        finder.prelabel(path, "data")
