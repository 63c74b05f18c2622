import csv
import errno
import io
import signal
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw
from pycocotools import mask as coco_mask

from teamdetr import Detector, InputError
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.core.nms import fit_class_iou
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.inference.embedding import predict_and_embed
from teamdetr.detection.inference.predictor import detect
from teamdetr.detection.inference.tables import csv_text
from tests.detection.predicting.films import Outliner, av, film, lossless, watch
from tests.detection.predicting.stand_ins import (
    ColourFinder,
    assert_refused,
    detections,
    json_lines,
    noise,
    painted,
    rows_of,
    save_tiny_model,
    stand_in,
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
        assert sorted(file.name for file in folder.iterdir()) == ["a.jpg", "deeper", "detections.jsonl"]
        assert (folder / "deeper" / "b.jpg").is_file()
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


def test_an_interrupted_job_keeps_its_records():
    records = predict_files(
        ColourFinder(), [save(painted(ROWS), f"{n}.png") for n in range(3)], None, Path("out")
    )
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
    assert_refused(run_cli("predict", model, good, "--out", "bad.jpg"), "bad.jpg", "cannot be written")
    assert_refused(run_cli("predict", model, good, "--tile", -3), "at least 32")
    for threshold in (50, "nan"):
        assert_refused(run_cli("predict", model, good, "--threshold", threshold), "from 0 to 1")
    assert_refused(run_cli("predict", model, good, "--save-dataset", good), "not an empty folder")
    assert_refused(run_cli("predict", model, good, "--save-dataset", "d", "--format", "yollo"), "'yolo'")
    assert_refused(run_cli("predict", model, good, "--save-dataset", "d", "--out", "d"), "another place")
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
        "/".join(sample.path.parts[-2:]): sorted(
            (dataset.classes[label], *box)
            for label, box in zip(
                sample.objects.labels, sample.objects.boxes_xyxy.round(2).tolist(), strict=True
            )
        )
        for sample in dataset.splits["train"]
    }
    assert (dataset.format, dataset.warnings) == (format, ())
    assert read == {"x/a.png": ROWS, "y/a.png": ROWS[:1], "z/empty.png": []}
    assert finder.evaluate("data")["AP"] == pytest.approx(1)


def test_prelabelling_from_python(finder, messages):
    path = save(painted(ROWS), "a.png")
    assert len(read_dataset(finder.prelabel([path], "data", "yolo")).splits["train"][0].objects) == 2
    finder.prelabel(path, "strict", threshold=1)
    assert "lower threshold" in messages.text
    with pytest.raises(InputError, match="not an empty folder"):
        finder.prelabel(path, "data")


def table(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def finding(rows, scores=None):
    """A predictor that finds these rows in every image."""
    predictor, names = ColourFinder(), tuple(dict.fromkeys(row[0] for row in rows))
    predictor.info = replace(predictor.info, classes=names, category_ids=tuple(range(len(names))))
    predictor.detect = lambda images, at_least=0: (detections(rows, image.size, scores) for image in images)
    return predictor


def test_the_table_has_a_row_for_each_detection(run_cli, finder):
    paths = save(painted([]), "empty.png"), save(painted(ROWS), "a.png"), film("b.mp4")
    assert run_cli("predict", "any", *paths, "--csv", "new/all.csv")[0] == 0
    header, *rows = table("new/all.csv")
    assert header == ["file", "frame", "label", "score", "x1", "y1", "x2", "y2"]
    assert rows[0] == ["a.png", "", "red", "0.9", "8.0", "4.0", "30.0", "20.0"]
    assert [row[:3] for row in rows[2:]] == [["b.mp4", str(frame), "red"] for frame in range(8)]
    assert not Path("runs").exists()

    assert_refused(run_cli("predict", "any", "a.png", "--csv", "new/all.csv"), "all.csv", "overwritten")
    assert run_cli("predict", "any", "empty.png", "--csv", "none.csv")[0] == 0
    assert table("none.csv") == [header]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("-20 C", "'-20 C"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t+1", "'\t'+1"),
        ("a;=1", "a;'=1"),
        ('a,"b"\nc-d 猫', 'a,"b"\nc-d 猫'),
    ],
)
def test_no_cell_is_a_formula(name, cell):
    assert list(csv.reader(io.StringIO(csv_text([[name, -1.5, None]])))) == [[cell, "-1.5", ""]]


def test_any_class_name_gets_a_safe_cell_and_a_folder_of_crops(run_cli, monkeypatch):
    names = ["=cmd()", "../up", "a/b", "a_b", "A_B", "..", "con", "猫" * 200]
    stand_in(monkeypatch, finding([(name, 10 * n, 0, 10 * n + 8.5, 20) for n, name in enumerate(names)]))
    status, out, _ = run_cli("predict", "any", save(noise(), "+a.png"), "--json", "--crops", "--csv", "a.csv")
    crops = [Path(one["crop"]) for one in json_lines(out)[0]["detections"]]
    assert status == 0 and table("a.csv")[1][:3] == ["'+a.png", "", "'=cmd()"]
    assert {crop.parent.parent for crop in crops} == {Path("runs/predict/crops")}
    assert len({crop.parent.name.casefold() for crop in crops} - {"con", ".."}) == len(names)
    assert {Image.open(crop).size for crop in crops} == {(9, 20)}


def test_classes_and_iou_choose_what_is_kept(run_cli, monkeypatch):
    rows = [("cat", 0, 0, 20, 20), ("cat", 2, 0, 22, 20), ("dog", 30, 0, 50, 20), ("hen", 50, 0, 70, 20)]
    stand_in(monkeypatch, finding(rows, [0.9, 0.8, 0.7, 0.6]))
    path = save(noise(), "a.png")

    def kept(*flags):
        return rows_of(json_lines(run_cli("predict", "any", path, "--json", *flags)[1])[0])

    assert kept() == rows
    assert kept("--classes", "hen, dog") == rows[2:]
    assert kept("--iou", 0.5) == [rows[0], *rows[2:]]
    assert_refused(run_cli("predict", "any", path, "--classes", "dogs"), "'dog'")


def test_an_object_has_one_class_unless_the_labels_gave_it_two():
    rows = [("shark", 0, 0, 20, 20), ("ray", 0, 0, 20, 20), ("puffin", 1, 0, 21, 20), ("fin", 0, 0, 20, 12)]
    detector, image = Detector(finding(rows, [0.9, 0.8, 0.7, 0.6])), noise()
    assert detector.predict(image).labels.tolist() == ["shark", "fin"]
    assert len(detector.predict(image, classes="ray")) == 0
    assert len(next(detect(detector.predictor, [image]))) == 4  # AP ranks every pair

    apart, together = detections(rows[::3], image.size), detections(rows[:2], image.size)
    assert (
        fit_class_iou([apart] * 9 + [together, together, detections(rows[1:2], image.size)]) == 0.7
    )  # slips
    detector.predictor.info = replace(detector.info, class_iou=fit_class_iou([apart, together] * 5))
    assert len(detector.predict(image)) == 4


def test_a_large_photograph_is_decoded_small_and_answered_in_its_own_pixels():
    finder, seen = ColourFinder(), []
    finder.info = replace(finder.info, preprocessing=Preprocessing(mode="stretch", size=(64, 64)))
    detect_all = finder.detect
    finder.detect = lambda images, at_least: detect_all(seen.append(i.size) or i for i in images)
    turned, options = sideways(painted([("red", 800, 400, 1200, 1408)], (1600, 1500)))
    found = Detector(finder).predict(save(turned, "a.jpg", subsampling=0, **options))
    assert (seen, found.width, found.height) == ([(800, 750)], 1600, 1500)
    assert rows_of(found) == [("red", 800, 400, 1200, 1408)]


def test_embeddings_put_a_copy_nearer_than_another_image(model):
    detector = Detector.load(model)
    images = [painted(ROWS), painted(ROWS).resize((90, 60)), noise()]
    vectors = detector.embed(images)
    similarity = vectors @ detector.embed(images[0])
    assert similarity[0] == pytest.approx(1) and similarity[1] > similarity[2]
    in_one_pass = [vector for _, vector in predict_and_embed(detector.predictor, images)]
    np.testing.assert_allclose(in_one_pass, vectors, atol=1e-5)
    with pytest.raises(InputError, match="no embeddings"):
        Detector(ColourFinder()).embed(images)


def test_words_are_the_classes_of_a_zero_shot_model(run_cli, monkeypatch):
    def open_words(model, device, words):
        assert words == "red=red square,blue"
        predictor = ColourFinder()
        predictor.select = lambda found: found[:1]
        return predictor

    monkeypatch.setattr("teamdetr.detection.labelling.zero_shot.open_words", open_words)
    command = "predict", "google/owlvit-base-patch32", save(painted(ROWS), "a.png"), "--json"
    assert rows_of(json_lines(run_cli(*command, "--classes", "red=red square,blue")[1])[0]) == ROWS[1:]
    assert (
        rows_of(json_lines(run_cli(*command, "--classes", "red=red square,blue", "--threshold", 0.1)[1])[0])
        == ROWS
    )
    assert_refused(run_cli(*command), "--classes")
    assert_refused(run_cli("export", command[1], "--out", "a.onnx"), "cannot be exported")


def test_masks_reach_the_json_the_table_the_picture_and_the_crops(run_cli, monkeypatch):
    stand_in(monkeypatch, Outliner())
    image = painted([], (400, 300))
    ImageDraw.Draw(image).polygon([(40, 40), (240, 40), (40, 240)], (0, 255, 0))
    truth = np.asarray(image)[..., 1] > 0
    flags = "--json", "--out", "out", "--crops", "--csv", "a.csv"
    (record,) = json_lines(run_cli("predict", "any", save(image, "a.png"), *flags)[1])
    (found,) = record["detections"]

    assert (coco_mask.decode(found["mask"]) == truth).all()
    assert [row[-1] for row in table("a.csv")] == ["area", str(truth.sum())]
    assert (np.asarray(Image.open(found["crop"]))[..., 3] == 255 * truth[40:241, 40:241]).all()
    picture = Image.open(record["output"])
    assert sum(picture.getpixel((100, 100))[::2]) > 30 > sum(picture.getpixel((200, 200)))  # a tint


@pytest.mark.parametrize("flags", [("--format", "csv"), ("--every", 2), ("--reconnect", 5)])
def test_a_flag_that_would_do_nothing_gets_a_warning(run_cli, finder, flags):
    status, out, err = run_cli("predict", "any", save(painted(ROWS), "a.png"), "--json", *flags)
    assert (status, len(json_lines(out))) == (0, 1)
    assert err.startswith(f"Warning: {flags[0]} does nothing")


@pytest.mark.parametrize("flag", ["--out", "--csv", "--save-dataset"])
def test_a_place_that_cannot_be_written_is_refused_before_the_work(run_cli, monkeypatch, flag):
    predictor = ColourFinder()
    predictor.detect = lambda images, at_least=0: (pytest.fail("The model ran.") for _ in images)
    stand_in(monkeypatch, predictor)
    assert_refused(run_cli("predict", "any", save(noise(), "a.png"), flag, "a.png/inside"), "inside")


def test_sigterm_keeps_the_records(run_cli, monkeypatch):
    class Stopped(ColourFinder):
        def detect(self, images, at_least=0):
            for found in super().detect(images):
                if not len(found):
                    signal.raise_signal(signal.SIGTERM)
                yield found

    stand_in(monkeypatch, Stopped())
    paths = [save(painted(rows), f"{n}.png") for n, rows in enumerate([ROWS, ROWS, [], ROWS])]
    status, out, _ = run_cli("predict", "any", *paths, "--json", "--out", "out", "--csv", "a.csv")
    assert (status, len(json_lines(out)), len(table("a.csv"))) == (143, 2, 5)
    assert Path("out/detections.jsonl").read_text() == out


@contextmanager
def files_limited_to(size):
    """A write past this size is cut short and the next one fails, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_whole_records(run_cli, monkeypatch):
    stand_in(monkeypatch, finding([("cat", n, 0, n + 1, 9) for n in range(50)]))
    paths = [save(painted([], (330, 20)), f"{n}.png") for n in range(20)]
    with files_limited_to(30_000):
        status, out, err = run_cli("predict", "any", *paths, "--json", "--out", "out")
    assert status == 1 and "detections.jsonl: cannot be written" in err
    assert 0 < len(json_lines(out)) < 20 and Path("out/detections.jsonl").read_text() == out


def test_a_full_disk_keeps_the_start_of_a_video(run_cli, monkeypatch):
    stand_in(monkeypatch, finding([("cat", 0, 0, 9, 9)]))
    path = lossless("a.avi", (noise(seed=seed) for seed in range(60)), rate=5)
    with files_limited_to(80_000):
        status, _, err = run_cli("predict", "any", path, "--out", "out")
    assert status == 1 and "a.mp4: cannot be written" in err
    frames = [record["frame"] for record in json_lines(Path("out/detections.jsonl").read_text())]
    assert frames == list(range(len(frames))) and 10 <= len(frames) < 60
    with av.open("out/a.mp4") as video:
        assert len(list(islice(video.decode(video=0), 10))) == 10


def test_a_full_standard_output_gives_a_message_and_keeps_the_records(run_cli, finder, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("typer.echo", full)
    status, _, err = run_cli("predict", "any", film("a.mp4"), "--json", "--out", "out")
    assert status == 1 and "No space left" in err
    assert len(json_lines(Path("out/detections.jsonl").read_text())) == len(watch("out/a.mp4")[1]) == 1
