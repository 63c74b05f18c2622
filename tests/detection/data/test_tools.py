"""The native files of labelling tools, tables, and pictures of masks."""

import base64
import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from teamdetr.detection.data.formats import mask_pictures, read_raw
from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from tests.detection.data import tools
from tests.detection.data.builders import Photo, contents, expected, orchard, put, voc_text, warned

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
every_tool = pytest.mark.parametrize("write", tools.TOOLS)


def filled(x1, y1, x2, y2):
    pixels = np.zeros((40, 60), bool)
    pixels[y1:y2, x1:x2] = True
    return pixels


def corners(x1, y1, x2, y2):
    return [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]


FRAME = filled(10, 5, 40, 30) & ~filled(15, 10, 30, 20)
STEP = filled(45, 2, 50, 9) | filled(45, 9, 58, 12)


def png(pixels, mode=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.convert(mode or image.mode).save(file := io.BytesIO(), options.pop("format", "PNG"), **options)
    return file.getvalue()


def only_image(root):
    """Its boxes, its masks, and the warnings."""
    dataset = read_dataset(root)
    (sample,) = dataset.splits["train"]
    masks = sample.objects.masks
    return contents(dataset)["train"][sample.path.name], masks and np.asarray(masks), dataset.warnings


def exported(root, write, data):
    for split, photos in data.items():
        for photo in photos:
            photo.save(root / split / {tools.supervisely: "img", tools.kitti: "image_2"}.get(write, ""))
        file = write(root / split, photos)
    return file


@every_tool
def test_boxes_and_splits(tmp_path, write):
    data = orchard()
    data["val"][0].name = "a.jpg"  # as in the training split
    file = exported(tmp_path, write, data)
    dataset = read_dataset(tmp_path)
    assert (dataset.format, contents(dataset), dataset.warnings) == (tools.TOOLS[write], expected(data), ())
    if write is not tools.kitti:
        (alone,) = contents(read_dataset(file)).values()
        assert alone["e.jpg"] == data["val"][1].boxes


@every_tool
def test_a_damaged_file_never_makes_an_image_background(tmp_path, write):
    data = orchard()
    file = exported(tmp_path, write, data)
    put(file, file.read_bytes()[:12])
    try:
        dataset = read_dataset(tmp_path)
    except InputError as error:
        assert "val" in str(error)
        return
    data["val"].pop()
    assert contents(dataset) == expected(data) and warned(dataset, "e.")


def test_cvat_shapes_groups_holes_and_subsets(tmp_path):
    Photo("a.jpg").save(tmp_path / "images/Validation")
    Photo("a.jpg", size=(61, 40)).save(tmp_path / "images/Train")

    def polygon(label, box, more):
        return f'<polygon label="{label}" points="{";".join(f"{x},{y}" for x, y in corners(*box))}" {more}/>'

    shapes = [
        polygon("background", (15, 10, 30, 20), 'z_order="1"'),
        polygon("fig", (10, 5, 40, 30), 'group_id="1" z_order="0"'),
        '<mask label="fig" group_id="1" rle="14, 5, 9, 13, 1" left="45" top="7" width="14" height="3"/>',
        '<ellipse label="pear" cx="30" cy="20" rx="15" ry="5" rotation="90" z_order="2"/>',
        '<box label="pear" xtl="20" ytl="15" xbr="40" ybr="25" rotation="90"/>',
        '<polyline label="stalk" points="1,1;5,5"/><tag label="sunny"/>',
    ]
    images = f'<image name="a.jpg" subset="Validation" width="60" height="40">{"".join(shapes)}</image>'
    put(
        tmp_path / "annotations.xml",
        f'<annotations>{images}<image name="a.jpg" subset="Train"/></annotations>',
    )
    dataset = read_dataset(tmp_path)
    boxes = [("fig", 10, 5, 58, 30), ("pear", 25, 10, 35, 30), ("pear", 25, 5, 35, 35)]
    assert contents(dataset) == {"train": {"a.jpg": []}, "val": {"a.jpg": boxes}} and warned(
        dataset, "1 shape"
    )
    masks = dataset.splits["val"][0].objects.masks
    assert (masks[0] == FRAME | (STEP & filled(0, 8, 60, 10))).all() and masks.items[1] is None
    assert masks.areas[2] == pytest.approx(np.pi * 75, rel=0.03)


def test_cvat_tracks_give_the_frames_of_one_video(tmp_path):
    for number in range(2):
        Photo(f"frame_{number:06d}.PNG").save(tmp_path / "images")
    boxes = "".join(f'<box frame="{n}" outside="{n}" xtl="1" ytl="2" xbr="9" ybr="8"/>' for n in range(2))
    put(tmp_path / "annotations.xml", f'<annotations><track id="0" label="fig">{boxes}</track></annotations>')
    dataset = read_dataset(tmp_path)
    assert list(contents(dataset)["train"].values()) == [[("fig", 1, 2, 9, 8)], []]
    assert len({sample.group for sample in dataset.splits["train"]} - {""}) == 1


# What label_studio_sdk.converter.brush.mask2rle gives for STEP.
BRUSH = list(
    base64.b64decode("AAAlgDkb/wKTAMJ/+2wDCf/tsAwn/7bAMJ/+2wDCf/tsAwn/7bAMJ/+2wDGf/rsAxn/67AMZ//GkcAA=")
)


def test_label_studio_shapes(tmp_path):
    Photo("my photo (1).jpg").save(tmp_path)
    results = [
        tools.studio_result(
            "polygonlabels", "a", points=[[x / 0.6, y / 0.4] for x, y in corners(6, 4, 30, 20)]
        ),
        tools.studio_result("brushlabels", "b", format="rle", rle=BRUSH),
        tools.studio_result("rectanglelabels", "c", x=50, y=25, width=20, height=10, rotation=90),
        tools.studio_result("ellipselabels", "d", x=50, y=50, radiusX=10, radiusY=10, rotation=0),
        {"id": "7", "value": {"x": 0, "y": 0, "width": 50, "height": 50}},
        {"id": "7", "value": {"labels": ["e"]}},
        {"value": {"choices": ["sunny"]}},
        tools.studio_result("keypointlabels", "nose", x=5, y=5, width=1),
    ]
    put(tmp_path / "x.json", json.dumps([tools.studio_task("my_photo_1.jpg", *results)]))
    boxes, masks, (warning,) = only_image(tmp_path)
    assert boxes[:3] == [("a", 6, 4, 30, 20), ("b", 45, 2, 58, 12), ("c", 26, 10, 30, 22)]
    assert boxes[3:] == [("d", 24, 16, 36, 24), ("e", 0, 0, 30, 20)] and "1 shape" in warning
    assert (masks[:2] == [filled(6, 4, 30, 20), STEP]).all()


def test_label_studio_tasks_that_nobody_did_are_not_background(tmp_path):
    def task(name, *labels):
        results = [
            tools.studio_result("rectanglelabels", label, x=0, y=0, width=50, height=50) for label in labels
        ]
        Photo(name).save(tmp_path)
        return tools.studio_task(name, *results)

    tasks = [task("twice.jpg", "old"), task("empty.jpg"), task("skipped.jpg"), task("waiting.jpg")]
    tasks[0]["annotations"] += task("twice.jpg", "new")["annotations"]
    tasks[2]["annotations"][0]["was_cancelled"] = True
    tasks[3]["annotations"] = []
    dataset = read_dataset(put(tmp_path / "x.json", json.dumps(tasks)))
    assert contents(dataset) == {"train": {"twice.jpg": [("new", 0, 0, 30, 20)], "empty.jpg": []}}


def test_label_studio_tasks_of_several_images(tmp_path):
    def read(data, *places):
        results = [
            {"value": {"x": 0, "y": 0, "width": 50, "height": 50, "taxonomy": [["fruit", label]]}, **place}
            for label, place in zip(("fig", "pear"), places, strict=True)
        ]
        task = tools.studio_task("", *results) | {"data": data}
        return contents(read_dataset(put(tmp_path / "x.json", json.dumps([task]))))["train"]

    for name in ("a.jpg", "b.jpg"):
        Photo(name).save(tmp_path)
    right = {"a.jpg": [("fig", 0, 0, 30, 20)], "b.jpg": [("pear", 0, 0, 30, 20)]}
    assert read({"pages": ["a.jpg", "b.jpg"]}, {"item_index": 0}, {"item_index": 1}) == right
    assert read({"one": "b.jpg", "two": "a.jpg"}, {"to_name": "two"}, {"to_name": "one"}) == right
    with pytest.raises(InputError, match="which of left, right"):
        read({"one": "b.jpg", "two": "a.jpg"}, {"to_name": "left"}, {"to_name": "right"})


def test_a_supervisely_box_of_unknown_angle_is_not_background(tmp_path):
    box = {"classTitle": "a", "points": {"exterior": [[1, 2], [9, 8]]}}
    for name, figure in {"a.jpg": box, "b.jpg": box | {"geometryType": "oriented_bbox"}}.items():
        Photo(name).save(tmp_path / "img")
        put(tmp_path / f"ann/{name}.json", json.dumps({"objects": [figure]}))
    dataset = read_dataset(tmp_path)
    assert list(contents(dataset)["train"]) == ["a.jpg"] and warned(dataset, "oriented box")


def test_via_shapes_and_the_attribute_that_is_the_class(tmp_path):
    def read(attributes):
        regions = [{"shape_attributes": shape, "region_attributes": attributes} for shape in shapes]
        put(tmp_path / "x.json", json.dumps({"a": {"filename": "a.jpg", "regions": regions}}))
        return only_image(tmp_path)

    Photo("a.jpg").save(tmp_path)
    shapes = [
        {"name": "polygon", "all_points_x": [6, 30, 30, 6], "all_points_y": [4, 4, 20, 20]},
        {"name": "ellipse", "cx": 30, "cy": 20, "rx": 15, "ry": 5, "theta": np.pi / 2},
        {"name": "circle", "cx": 9, "cy": 9, "r": 4},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    boxes, masks, _ = read({})
    assert boxes == [("object", 6, 4, 30, 20), ("object", 25, 5, 35, 35), ("object", 5, 5, 13, 13)]
    assert (masks[0] == filled(6, 4, 30, 20)).all()
    with pytest.raises(InputError, match="which attribute is the class: fruit, ripeness"):
        read({"fruit": "fig", "ripeness": "green"})


def test_supervisely_polygons_with_holes_and_bitmaps(tmp_path):
    Photo("a.png").save(tmp_path / "ds0/img")
    put(tmp_path / "ds0/masks_machine/a.png", png(FRAME))
    put(tmp_path / "meta.json", '{"classes": []}')
    bitmap = Image.fromarray(STEP[2:12, 45:58].astype(np.uint8))
    bitmap.putpalette([0, 0, 0, 255, 255, 255])
    data = base64.b64encode(zlib.compress(png(bitmap, transparency=0))).decode()
    objects = [
        {
            "classTitle": "a",
            "points": {"exterior": corners(10, 5, 40, 30), "interior": [corners(15, 10, 30, 20)]},
        },
        {"classTitle": "b", "geometryType": "bitmap", "bitmap": {"data": data, "origin": [45, 2]}},
    ]
    put(tmp_path / "ds0/ann/a.png.json", json.dumps({"objects": objects}))
    boxes, masks, warnings = only_image(tmp_path)
    assert (boxes, warnings) == ([("a", 10, 5, 40, 30), ("b", 45, 2, 58, 12)], ())
    assert (masks == [FRAME, STEP]).all()


def test_kitti_as_the_benchmark_lays_it_out(tmp_path):
    photo = Photo("000000.png", [("Car", 1, 2, 9, 8), ("DontCare", 20, 20, 30, 30)])
    for folder in ("training/image_2", "training/image_3", "testing/image_2"):
        photo.save(tmp_path / folder)
    tools.kitti(tmp_path / "training", [photo])
    put(tmp_path / "training/calib/000000.txt", "P0: " + "7.07e+02 " * 12)
    for split in ("train", "test"):
        put(tmp_path / "ImageSets" / f"{split}.txt", "000000\n")
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.classes) == ({"train": {"000000.png": photo.boxes[:1]}}, ("Car",))
    assert dataset.splits["train"][0].truth.is_crowd.tolist() == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "image\tlabel\tx\ty\twidth\theight\na.jpg\tfig\t5\t6\t1,200\t10\nb.jpg\n",
        'image_id,width,height,bbox,class\na,1300,20,"[5, 6, 1200, 10]",fig\nb,,,,\n',
        "file|x1|y1|x2|y2|width|height|class_id\na.jpg|5|6|1.205|16|1200|10|1\nb.jpg|||||||\n",
        "name, cx, cy, w, h, type\na.jpg, 605, 11, 1 200, 10, fig\nname, cx, cy, w, h, type\nb.jpg,,,,,\n",
        'file,class,x1,y1,x2,y2\n,,px,px,px,px\na.jpg,fig,5.0,６,"1,205",16\nb.jpg\nTotal,,5,6,1205,16\n',
        "photo:Roi.X1:Roi.Y1:Roi.X2:Roi.Y2:ClassId\na.jpg:5:6:1205:16:1\nb.jpg\n",
        "b.jpg,,,,,\na.jpg,fig,5,6,1205,16\n",
    ],
)
def test_ways_to_write_a_table(tmp_path, text):
    for name in ("a.jpg", "b.jpg"):
        Photo(name, size=(1300, 20)).save(tmp_path)
    put(tmp_path / "classes.txt", "pear\nfig\n")
    dataset = read_dataset(put(tmp_path / "x.csv", text))
    assert contents(dataset) == {"train": {"a.jpg": [("fig", 5, 6, 1205, 16)], "b.jpg": []}}


@pytest.mark.parametrize(
    ("row", "cause"), [("a.jpg,fig,5,5,6,9,9", "more cells"), (",fig,5,6,9,9", "no image")]
)
def test_a_row_in_doubt_is_refused_by_its_line(tmp_path, row, cause):
    Photo("a.jpg").save(tmp_path)
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_dataset(put(tmp_path / "x.csv", f"file,class,xmin,ymin,xmax,ymax\n{row}"))


def test_classes_under_a_heading_of_the_users_own_are_not_made_one(tmp_path):
    def read(*rows):
        return read_dataset(put(tmp_path / "x.csv", "\n".join(["file,x1,y1,x2,y2,fruit,farm,key", *rows])))

    for name in ("a.jpg", "b.jpg"):
        Photo(name).save(tmp_path)
    rows = "a.jpg,1,2,9,8,fig,hill,k1", "b.jpg,1,2,9,8,pear,vale,k2"
    assert read(*rows, "a.jpg,11,2,19,8,pear,hill,k3").classes == ("fig", "pear")
    with pytest.raises(InputError, match="whether a column is the class: fruit, farm"):
        read(*rows)
    many = (f"{name}.jpg,{x},2,19,8,fig,{name},{x}" for name in "ab" for x in range(10))
    assert read(*many).classes == ("object",)


def test_tables_of_each_split_go_before_one_of_all_and_rivals_are_refused(tmp_path):
    data = orchard()
    everything = data["train"] + data["val"]
    for name, photos in {
        "all": everything,
        "train_labels": data["train"],
        "eval_labels": data["val"],
    }.items():
        tools.csv_tensorflow(tmp_path, photos).rename(tmp_path / f"{name}.csv")
    for photo in everything:
        photo.save(tmp_path / "images")
    assert contents(read_dataset(tmp_path)) == expected(data)
    data["train"][0].boxes.pop()
    tools.csv_tensorflow(tmp_path, data["train"]).rename(tmp_path / "train_old.csv")
    with pytest.raises(InputError, match=r"gives a\.jpg other labels"):
        read_dataset(tmp_path)


def test_a_table_of_predictions_is_labels_only_if_it_is_passed(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        Photo(name).save(tmp_path)
    file = put(tmp_path / "found.csv", "file,label,score,x1,y1,x2,y2\na.jpg,fig,0.5,1,2,9,8\n")
    assert read_raw(tmp_path, allow_bare=True).format == "review"
    assert [sample.is_model_labelled for sample in read_dataset(file).splits["train"]] == [True]
    put(file, "file,label,x1,y1,x2,y2\na.jpg,fig,1,2,9,8\n")
    assert [entry.awaits_labels for entry in read_raw(tmp_path).entries] == [False, True]


def test_labelme_holes_and_groups(tmp_path):
    def shape(label, kind, points, group=None, **more):
        return {"label": label, "shape_type": kind, "points": points, "group_id": group, **more}

    painted = base64.b64encode(png(STEP[2:12, 45:58])).decode()
    shapes = [
        shape("_background_", "rectangle", [[0, 0], [60, 40]]),  # under all, so it cuts nothing
        shape("a", "polygon", corners(10, 5, 40, 30), 1),
        shape("b", "polygon", corners(0, 32, 30, 40)),
        shape("_background_", "polygon", corners(15, 10, 30, 20)),
        shape("_background_", "rectangle", [[20, 31], [35, 40]]),
        shape("a", "mask", [[45, 2], [57, 11]], 1, mask=painted),
    ]
    Photo("a.jpg").save(tmp_path)
    put(tmp_path / "a.json", json.dumps({"shapes": shapes, "imageWidth": 60, "imageHeight": 40}))
    boxes, masks, _ = only_image(tmp_path)
    assert boxes == [("a", 10, 2, 58, 30), ("b", 0, 32, 20, 40)]
    assert (masks == [FRAME | STEP, filled(0, 32, 20, 40)]).all()


def test_a_voc_polygon_beside_the_box_is_the_mask(tmp_path):
    photo = Photo("a.jpg", [("fig", 9, 5, 41, 30)])
    photo.save(tmp_path)
    points = "<polygon><x1>10</x1><y1>5</y1><x2>40</x2><y2>5</y2><x3>25</x3><y3>30</y3></polygon>"
    put(tmp_path / "a.xml", voc_text(photo).replace("</object>", f"{points}</object>"))
    boxes, masks, _ = only_image(tmp_path)
    triangle = coco_mask.decode(coco_mask.frPyObjects([[10, 5, 40, 5, 25, 30]], 40, 60))[..., 0]
    assert boxes == photo.boxes and (masks[0] == triangle).all()


def with_palette(values):
    image = Image.fromarray(values.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [9, 9, 0] * 252 + [224, 224, 192])
    return image


@pytest.mark.parametrize("mode", ["P", "RGB"])
@pytest.mark.parametrize("in_xml", [2, 1, 0])
def test_voc_pictures_give_the_masks_and_the_objects_that_cvat_has_only_there(tmp_path, mode, in_xml):
    objects = [("fig", 10, 5, 40, 30), ("pear", 45, 2, 58, 12)]
    Photo("a.jpg").save(tmp_path / "JPEGImages")
    if in_xml:
        put(tmp_path / "Annotations/a.xml", voc_text(Photo("a.jpg", objects[:in_xml])))
    if in_xml == 2:
        put(tmp_path / "classes.txt", "fig")
    if in_xml == 1:  # with the challenge's colours
        put(tmp_path / "labelmap.txt", "background:::\npear:::\nfig:::")
    if in_xml == 0:
        put(
            tmp_path / "labelmap.txt",
            "# label:color_rgb:parts:actions\nbackground:0,0,0::\nfig:0,128,0::\npear:128,0,0::",
        )
    void = 255 * filled(0, 35, 60, 37)
    put(tmp_path / "SegmentationObject/a.png", png(with_palette(FRAME + 2 * STEP + void), mode))
    put(tmp_path / "SegmentationClass/a.png", png(with_palette(2 * FRAME + STEP + void), mode))
    boxes, masks, warnings = only_image(tmp_path)
    assert (sorted(boxes), warnings) == (objects, ())
    assert (masks[np.argsort([box[0] for box in boxes])] == [FRAME, STEP]).all()


BOTH = FRAME | STEP
SOFT = np.where(BOTH, 255, 60 * (filled(9, 4, 41, 31) & ~filled(10, 5, 40, 30))).astype(np.uint8)


@pytest.mark.parametrize(
    "files",
    [
        {"masks/a.png": png(BOTH)},
        {"masks/a.png": png(~BOTH)},
        {"masks/a.png": png(SOFT)},
        {"masks/a.jpg": png(BOTH, "L", format="JPEG", quality=95)},
        {"ground_truth/mask_a.tif": png(BOTH.astype(np.uint8), format="TIFF")},
        {"images/a_mask.png": png(np.dstack([0 * BOTH] * 3 + [255 * BOTH]).astype(np.uint8))},
        {"PedMasks/a_mask.png": png((300 * FRAME + 301 * STEP).astype(np.uint16))},
        {"masks/a.png": png(with_palette(2 * STEP + FRAME + 255 * filled(0, 35, 60, 37)))},
        {"masks/a.png": png(np.dstack([0 * BOTH, 200 * STEP, 90 * FRAME]).astype(np.uint8))},
        {"masks/a/0.png": png(FRAME), "masks/a/1.png": png(STEP)},
        {"masks/a_0.png": png(FRAME), "masks/a_1.png": png(STEP)},
    ],
    ids=lambda files: next(iter(files)),
)
def test_pictures_of_masks(tmp_path, files):
    Photo("a.jpg").save(tmp_path / "images")
    for name, content in files.items():
        put(tmp_path / name, content)
    boxes, masks, warnings = only_image(tmp_path)
    assert (sorted(boxes), warnings) == ([("object", 10, 5, 40, 30), ("object", 45, 2, 58, 12)], ())
    assert (masks[np.argsort([box[1] for box in boxes])] == [FRAME, STEP]).all()


def test_values_that_are_classes_need_a_list_of_them(tmp_path, monkeypatch):
    values = 2 * BOTH + filled(0, 32, 9, 39) + filled(20, 32, 29, 39)
    for split in ("train", "valid"):
        Photo("a.jpg").save(tmp_path / f"{split}_images")
        put(tmp_path / f"{split}_masks/a.png", png(values.astype(np.uint8)))
    with pytest.raises(InputError, match=r"stand for classes.*classes\.txt"):
        read_dataset(tmp_path)
    monkeypatch.delattr(mask_pictures, "_regions")  # they are remembered
    for name, text in {
        "classes.txt": "fig\npear",
        "train_masks/_classes.csv": "Pixel Value, Class\n0, background\n1, fig\n2, pear",
    }.items():
        put(tmp_path / name, text)
        found = contents(read_dataset(tmp_path))
        assert found["train"] == found["val"] and [box[0] for box in found["val"]["a.jpg"]] == [
            "fig",
            "fig",
            "pear",
            "pear",
        ]


def test_a_mask_of_another_size_or_a_damaged_one_costs_its_image(tmp_path):
    for name, content in {"a": png(FRAME), "b": png(FRAME[:20]), "c": png(FRAME)[:40]}.items():
        Photo(f"{name}.jpg").save(tmp_path / "images")
        put(tmp_path / f"masks/crack/{name}.png", content)
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": [("crack", 10, 5, 40, 30)]}}
    assert warned(dataset, "b.jpg", "60 x 20") and warned(dataset, "c.png", "left out")


def test_photographs_in_a_folder_called_mask_are_photographs(tmp_path):
    for folder in ("with_mask", "bare"):
        Photo("1.png").save(tmp_path / folder)
    assert len(read_raw(tmp_path, allow_bare=True).entries) == 2
