"""Fuzz a dataset parser, or the TIFF reader, with atheris. Any failure but an InputError is a fault.

    pip install atheris
    python benchmarks/fuzz.py coco --seconds 300

A tiny dataset is written, and one of its files is replaced over and over. The first input that shows each
fault is saved under --out, and the run goes on. The last line gives the executions and the faults.
"""

import argparse
import base64
import io
import json
import logging
import os
import random
import re
import sys
import tempfile
import time
import traceback
import zipfile
import zlib
from pathlib import Path

import atheris
import numpy as np
from PIL import Image

with atheris.instrument_imports(include=["teamdetr", "tifffile"]):
    import tifffile

    from teamdetr.detection.data.reading import read_dataset
    from teamdetr.detection.data.summary import describe
    from teamdetr.errors import InputError
    from teamdetr.imaging import tiff  # noqa: F401  # or it would be imported later, with no instruments
    from teamdetr.imaging.images import fit_intensity_range, has_pages, load_pages, measure_image


def picture(width: int, height: int, format: str = "PNG") -> bytes:
    """A mask with two values."""
    image = Image.new("L", (width, height))
    image.paste(1, (1, 1, 3, 3))
    image.paste(2, (9, 9, 15, 15))
    image.save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


RLE = {"size": [20, 30], "counts": "Z14@000000V;"}
COCO = {
    "info": {"labelled_by": "a model"},
    "images": [{"id": 1, "file_name": "a.png", "width": 30, "height": 20, "accepted": True}],
    "categories": [{"id": 1, "name": "cat", "supercategory": "pets"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [2, 3, 9, 9], "area": 81, "score": 0.5, "iscrowd": 0},
        {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "attributes": {"rotation": 30}},
        {"image_id": 1, "category_id": 1, "segmentation": [[2, 3, 12, 3, 9, 9]]},
        {"image_id": 1, "category_id": 1, "segmentation": RLE},
        {"image_id": 1, "category_id": 1, "segmentation": {"size": [20, 30], "counts": [45, 5, 550]}},
    ],
}
SHAPES = [
    {"label": "cat", "shape_type": kind, "points": points, "group_id": 1, "score": 0.5, "mask": "AAAA"}
    for kind, points in {
        "polygon": [[2, 3], [12, 3], [9, 9]],
        "circle": [[9, 9], [12, 9]],
        "rectangle": [[2, 3], [9, 9]],
        "mask": [[2, 3], [8, 8]],
    }.items()
]
VOC = (
    '<?xml version="1.0" encoding="GBK"?><annotation><filename>a.png</filename><size><width>30</width></size>'
    "<object><name>cat</name><difficult>0</difficult><bndbox><xmin>2</xmin><ymin>3</ymin><xmax>9</xmax>"
    "<ymax>9</ymax></bndbox></object><object><name>cat</name><robndbox><cx>9</cx><cy>9</cy><w>4</w><h>6</h>"
    "<angle>0.3</angle></robndbox></object><object><name>cat</name><polygon><x1>2</x1><y1>3</y1><x2>8</x2>"
    "<y2>9</y2></polygon></object></annotation>"
)
ROWS = "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.5 0.1 0.4 0.6\n1 0.5 0.5 0.4 0.4 0.4 0.4 2 0.6 0.6 2\n"
YOLO = {"classes.txt": "cat\n\ndog\n", "a.txt": ROWS}
IMAGE = {
    "type": "image",
    "file": "a.png",
    "split": "train",
    "annotations": {"boxes": [[0, 0.5, 0.5, 0.2, 0.2]]},
}
OBJECT = {"label": "dog", "box": [2, 3, 9, 9], "score": 0.5, "segmentation": RLE}
CVAT = """<annotations>
<meta><label><name>cat</name></label><original_size><width>30</width></original_size></meta>
<image name="a.png" subset="Train" width="30" height="20">
<box label="cat" xtl="2" ytl="3" xbr="9" ybr="9" rotation="30"/>
<polygon label="cat" points="2,3;12,3;9,9" group_id="1"/>
<mask label="cat" group_id="1" rle="1, 5, 2" left="2" top="3" width="4" height="2"/>
<ellipse label="background" cx="9" cy="9" rx="2" ry="3" z_order="1"/>
</image>
<track label="cat"><box frame="0" outside="0" xtl="2" ytl="3" xbr="9" ybr="9"/></track>
</annotations>"""
BRUSH = list(bytes.fromhex("00000960391bfeff00c27ff98c0309fff07d3000"))
RESULTS = [
    {"id": number, "from_name": "label", "original_width": 30, "original_height": 20, "value": value}
    for number, value in enumerate(
        [
            {"x": 5, "y": 5, "width": 30, "height": 30, "rotation": 10, "rectanglelabels": ["cat"]},
            {"x": 50, "y": 50, "radiusX": 9, "radiusY": 9, "ellipselabels": ["cat"]},
            {"points": [[5, 5], [50, 5], [30, 40]], "polygonlabels": ["cat"]},
            {"rle": BRUSH, "brushlabels": ["cat"]},
        ]
    )
]
TASKS = [
    {"data": {"image": "/upload/a.png"}, "annotations": [{"result": RESULTS, "was_cancelled": False}]},
    {"image": "b.png", "annotation_id": 1, "label": [RESULTS[0]["value"]]},
]
REGIONS = [
    {"shape_attributes": shape, "region_attributes": {"class": {"1": True}, "note": "x"}}
    for shape in (
        {"name": "rect", "x": 2, "y": 3, "width": 9, "height": 9},
        {"name": "ellipse", "cx": 9, "cy": 9, "rx": 3, "ry": 4, "theta": 0.5},
        {"name": "polyline", "all_points_x": [2, 12, 9, 2], "all_points_y": [3, 3, 9, 3]},
    )
]
VIA = {
    "_via_img_metadata": {"a": {"filename": "a.png", "regions": REGIONS}},
    "_via_attributes": {"region": {"class": {"options": {"1": "cat"}}}},
}
FIGURES = [
    {"classTitle": "cat", "geometryType": "rectangle", "points": {"exterior": [[2, 3], [9, 9]]}},
    {
        "classTitle": "cat",
        "points": {"exterior": [[2, 3], [19, 3], [9, 15]], "interior": [[[8, 5], [11, 5], [9, 8]]]},
    },
    {
        "classTitle": "cat",
        "bitmap": {"origin": [2, 3], "data": base64.b64encode(zlib.compress(picture(4, 4))).decode()},
    },
]
CREATE_ML = {"label": "cat", "coordinates": {"x": 9, "y": 9, "width": 4, "height": 6}}
HUGGING_FACE = {
    "bbox": [[2, 3, 9, 9]],
    "category": [0],
    "area": [81],
    "segmentation": [[[2, 3, 11, 3, 9, 12]]],
}
NOTES = {"format": "teamdetr-dataset", "format_version": 1, "info": {"labelled_by": "a model"}}


def lines(*records: object) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for (name, content), method in zip(
            files.items(), (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2), strict=True
        ):
            archive.writestr(name, content, method)
    return buffer.getvalue()


def tiff_of(shape: tuple[int, ...], kind: str, **options: object) -> bytes:
    tags = [(42113, "s", 0, "7", False), (274, "H", 1, 6, False)]  # a no-data value and an orientation
    pixels = np.arange(np.prod(shape)).reshape(shape).astype(kind)
    tifffile.imwrite(buffer := io.BytesIO(), pixels, extratags=tags, **options)
    return buffer.getvalue()


def read_tiff(file: Path) -> None:
    has_pages(file)
    for _ in load_pages(file):
        pass
    measure_image(file)
    fit_intensity_range([file])


TIFFS = [
    tiff_of((2, 6, 8), "float32", photometric="minisblack"),
    tiff_of((6, 8, 4), "uint8", photometric="rgb"),
    tiff_of((6, 8, 3), "uint16", photometric="rgb", compression="zlib", predictor=True, byteorder=">"),
    tiff_of((5, 6, 8), "int16", photometric="minisblack", planarconfig="separate", bigtiff=True),
    tiff_of((20, 20), "uint16", tile=(16, 16), compression="zlib"),
    picture(30, 20, "TIFF"),
]

# The files of each target's dataset, beside a.png. The last one is fuzzed.
TARGETS = {
    "coco": {"train.json": lines(COCO)},
    "voc": {"a.xml": VOC},
    "labelme": {"a.json": lines({"shapes": SHAPES, "imagePath": "a.png", "imageWidth": 30})},
    "ndjson": {"a.ndjson": lines({"type": "dataset", "class_names": {"0": "cat"}}, IMAGE)},
    "dota": {"a.txt": "gsd:1\n2 3 9 3 9 9 2 9 cat 0\n1 1 5 1 5 5 1 5 big dog 1\n"},
    "yolo-labels": YOLO,
    "yolo-yaml": YOLO
    | {"data.yaml": 'path: "C:\\pets"\ntrain: [.]\nval: .\nnc: 2\nnames: &n {0: cat, 1: dog}\n'},
    "yolo-names": dict(reversed(YOLO.items())),
    "lists": YOLO | {"train.txt": "./a.png\nC:\\old\\a%20b.png\na\n"},
    "darknet": YOLO | {"one.txt": "a.png\n", "obj.data": "classes = 2\ntrain = data/one.txt\n"},
    "notes": YOLO | {"teamdetr.json": lines(NOTES | {"images": {"a.png": {"scores": [0.5, None, 0.9]}}})},
    "corrections": {
        "review.jsonl": lines(
            {"format_version": 1},
            {"file": "a.png", "size": [30, 20], "accepted": True, "objects": [OBJECT]},
            {"class": "hound", "was": "dog"},
        )
    },
    "cvat": {"annotations.xml": CVAT},
    "label-studio": {"project.json": lines(TASKS)},
    "via": {"project.json": lines(VIA)},
    "supervisely": {"a.png.json": lines({"size": {"width": 30, "height": 20}, "objects": FIGURES})},
    "createml": {"labels.json": lines([{"image": "a.png", "annotations": [CREATE_ML]}])},
    "kitti": {
        "a.txt": "Car 0 0 -1.5 2 3 9 9 1 1 3 0 1 46 -1.5 0.9\nDontCare -1 -1 -10 9 9 19 15 1 1 1 1 1 1 1\n"
    },
    "huggingface": {
        "classes.txt": "cat",
        "metadata.jsonl": lines({"file_name": "a.png", "objects": HUGGING_FACE}),
    },
    "csv": {"boxes.csv": 'filename,width,height,class,x1,y1,x2,y2,split\na.png,30,20,"cat",2,3,9.5,9,val\n'},
    "png-masks": {"a_mask.bmp": picture(30, 20, "BMP")},  # which has no checksum to stop a changed byte
    "class-list": {
        "a_mask.png": picture(30, 20),
        "labelmap.txt": "background:0,0,0::\ncat:1,1,1::\ndog:2,2,2::\n",
    },
    "zip": {},
    "tiff": {"b.tif": TIFFS[0]},
}
TOKEN = re.compile(rb'-?[0-9.]+|"[^"]*"|\w+|\[[^][]*\]|\{[^{}]*\}')
LEADS_OUT = re.compile(rb"(?<!\w)(?<!C:)[/\\]|\.\.|~")  # a split's folder is searched, wherever it is
ODD = [
    *b"null true -1 0 2 0.5 1e308 -1e308 1e999 NaN nan [] [[]] {} [1] [1,2,3] [null] * ? %00".split(),
    *(
        b'""',
        b'"x"',
        b'"\\u0000"',
        b'"\\ud800"',
        b'{"a":1}',
        b"9" * 400,
        b"x" * 300,
        b"",
        b"\0",
        b"\n",
        b"\xff",
    ),
]


def mutate(data: bytes, most: int, seed: int) -> bytes:
    """Mostly a whole value is swapped, since random bytes seldom leave JSON or XML readable."""
    rng, tokens = random.Random(seed), list(TOKEN.finditer(data))
    if not tokens or rng.random() < 0.3:
        return atheris.Mutate(data, most)
    token = TOKEN.search(data, rng.randrange(len(data))) or rng.choice(tokens)
    value = rng.choice(ODD) if rng.random() < 0.8 else rng.choice(tokens)[0]
    return (data[: token.start()] + value + data[token.end() :])[:most]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--out", type=Path, default=Path("runs/fuzz"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("teamdetr").setLevel(logging.ERROR)

    scratch = tempfile.TemporaryDirectory()
    root, corpus = Path(scratch.name, "data"), Path(scratch.name, "corpus")
    os.environ["TEAMDETR_CACHE"] = str(Path(scratch.name, "cache"))
    root.mkdir(), corpus.mkdir()
    Image.new("RGB", (30, 20)).save(root / "a.png")
    files = {
        name: each.encode() if isinstance(each, str) else each
        for name, each in TARGETS[options.target].items()
    }
    if not files:
        files["a.zip"] = zipped({"set/a.png": (root / "a.png").read_bytes(), "set/a.xml": VOC.encode()})
    for name, content in files.items():
        (root / name).write_bytes(content)
    fuzzed = root / list(files)[-1]
    given = fuzzed if options.target == "zip" else root
    is_tiff = options.target == "tiff"
    (read_tiff if is_tiff else read_dataset)(fuzzed if is_tiff else given)  # the seed must be sound
    (corpus / "seed").write_bytes(fuzzed.read_bytes())
    for number, seed in enumerate(TIFFS if is_tiff else []):
        (corpus / f"seed-{number}").write_bytes(seed)
    faults, executions, end = set(), 0, time.monotonic() + options.seconds

    def run(data: bytes) -> None:
        nonlocal executions
        if options.target in ("yolo-yaml", "darknet") and LEADS_OUT.search(data.replace(b"\0", b"")):
            return
        executions += 1
        fuzzed.write_bytes(data)
        try:
            if is_tiff:
                read_tiff(fuzzed)
            else:
                json.dumps(describe(read_dataset(given), with_boxes=True), allow_nan=False)
        except InputError:
            pass
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (fault := (type(error), place.filename, place.lineno)) not in faults:
                faults.add(fault)
                (options.out / f"{options.target}-{len(faults)}").write_bytes(data)
                traceback.print_exc(file=sys.stdout)
        if time.monotonic() > end:
            print(f"{options.target}: {executions:,} executions, {len(faults)} faults", flush=True)
            scratch.cleanup()
            os._exit(bool(faults))  # libFuzzer never returns

    flags = ["-max_len=4096", "-verbosity=0", "-timeout=20", f"-artifact_prefix={options.out}-"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=None if is_tiff else mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
