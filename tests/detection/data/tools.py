"""What other tools export, for plain boxes. Each writes one split into a folder, and returns a label file."""

import csv
import io
import json

from tests.detection.data.builders import CLASSES, put


def table(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def cvat(folder, photos):
    labels = "".join(f"<label><name>{name}</name></label>" for name in CLASSES)
    text = f"<annotations><version>1.1</version><meta><job><labels>{labels}</labels></job></meta>\n"
    for photo in photos:
        text += '<image name="{}" width="{}" height="{}">\n'.format(photo.name, *photo.size)
        text += "".join(
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format(*b) for b in photo.boxes
        )
        text += "</image>\n"
    return put(folder / "annotations.xml", text + "</annotations>")


def studio_result(kind, label, size=(60, 40), **value):
    sizes = {"original_width": size[0], "original_height": size[1]}
    return sizes | {"from_name": "label", "type": kind, "value": value | {kind: [label]}}


def studio_task(name, *results):
    annotation = {"result": list(results), "was_cancelled": False}
    return {"annotations": [annotation], "data": {"photo": f"/data/upload/3/0a1b2c3d-{name}"}}


def _studio_results(photo):
    x, y = (100 / side for side in photo.size)
    return [
        studio_result(
            "rectanglelabels", name, photo.size, x=x1 * x, y=y1 * y, width=(x2 - x1) * x, height=(y2 - y1) * y
        )
        for name, x1, y1, x2, y2 in photo.boxes
    ]


def label_studio(folder, photos):
    return put(
        folder / "project-3.json", json.dumps([studio_task(p.name, *_studio_results(p)) for p in photos])
    )


def _flat(photo):
    return [result.pop("value") | result for result in _studio_results(photo)]


def label_studio_min(folder, photos):
    records = [{"image": photo.name, "label": _flat(photo), "annotation_id": 1} for photo in photos]
    return put(folder / "project-3.json", json.dumps(records))


def label_studio_csv(folder, photos):
    rows = [(1, photo.name, json.dumps(_flat(photo))) for photo in photos]
    return put(folder / "project-3.csv", table([("annotation_id", "image", "label"), *rows]))


def _via_regions(photo, attributes):
    return [
        {
            "shape_attributes": {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1},
            "region_attributes": attributes(name),
        }
        for name, x1, y1, x2, y2 in photo.boxes
    ]


def via(folder, photos):
    """Version 1, under a name that COCO files have too."""
    regions = {p.name: dict(enumerate(_via_regions(p, lambda name: {"fruit": name}))) for p in photos}
    images = {f"{name}123": {"filename": name, "regions": each} for name, each in regions.items()}
    return put(folder / f"{folder.name}.json", json.dumps(images))


def via_project(folder, photos):
    def attributes(name):
        return {"name": "not_defined", "type": {name: True}, "quality": "good"}

    images = {p.name: {"filename": p.name, "regions": _via_regions(p, attributes)} for p in photos}
    return put(folder / "project.json", json.dumps({"_via_settings": {}, "_via_img_metadata": images}))


def via_csv(folder, photos):
    rows = [
        (p.name, *map(json.dumps, r.values()))
        for p in photos
        for r in _via_regions(p, lambda n: {"label": n})
    ]
    return put(
        folder / "via.csv", table([("#filename", "region_shape_attributes", "region_attributes"), *rows])
    )


def via_3(folder, photos):
    regions = [
        {"vid": str(number), "xy": [2, x1, y1, x2 - x1, y2 - y1], "av": {"1": str(CLASSES.index(name))}}
        for number, photo in enumerate(photos)
        for name, x1, y1, x2, y2 in photo.boxes
    ]
    project = {
        "attribute": {1: {"aname": "kind", "anchor_id": "FILE1_Z0_XY1", "options": dict(enumerate(CLASSES))}},
        "file": {number: {"fname": photo.name} for number, photo in enumerate(photos)},
        "view": {number: {"fid_list": [number]} for number in range(len(photos))},
        "metadata": dict(enumerate(regions)),
    }
    return put(folder / "project.json", json.dumps(project))


def supervisely(folder, photos):
    for photo in photos:
        objects = [
            {
                "classTitle": name,
                "geometryType": "rectangle",
                "points": {"exterior": [[x1, y1], [x2 - 1, y2 - 1]]},
            }
            for name, x1, y1, x2, y2 in photo.boxes
        ]
        size = dict(zip(("width", "height"), photo.size, strict=True))
        file = put(folder / "ann" / f"{photo.name}.json", json.dumps({"size": size, "objects": objects}))
    return file


def _createml_record(photo):
    annotations = [
        {
            "label": name,
            "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1},
        }
        for name, x1, y1, x2, y2 in photo.boxes
    ]
    return {"image": photo.name, "annotations": annotations}


def createml(folder, photos):
    return put(folder / "_annotations.createml.json", json.dumps(list(map(_createml_record, photos))))


def createml_labelimg(folder, photos):
    return [put(folder / f"{photo.stem}.json", json.dumps([_createml_record(photo)])) for photo in photos][-1]


def kitti(folder, photos):
    for photo in photos:
        rows = (
            "{} 0.00 0 -1.58 {} {} {} {} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n".format(*b)
            for b in photo.boxes
        )
        file = put(folder / "label_2" / f"{photo.stem}.txt", "".join(rows))
    return file


def huggingface(folder, photos):
    lines = ""
    for photo in photos:
        boxes = [[x1, y1, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in photo.boxes]
        objects = {"bbox": boxes, "categories": [CLASSES.index(box[0]) for box in photo.boxes]}
        lines += json.dumps({"file_name": photo.name, "objects": objects}) + "\n"
    features = [
        {"name": "objects", "sequence": [{"dtype": {"class_label": {"names": dict(enumerate(CLASSES))}}}]}
    ]
    put(folder.parent / "README.md", f"---\ndataset_info: {json.dumps({'features': features})}\n---\n# Fruit")
    put(folder / "README.md", (folder.parent / "README.md").read_text())
    return put(folder / "metadata.jsonl", lines)


def csv_tensorflow(folder, photos):
    rows = [(photo.name, *photo.size, *box) for photo in photos for box in photo.boxes]
    header = "filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"
    return put(folder / "_annotations.csv", table([header, *rows]))


def csv_retinanet(folder, photos):
    rows = [(f"/home/me/{photo.name}", *box[1:], box[0]) for photo in photos for box in photo.boxes]
    put(folder / "classes.csv", table((name, number) for number, name in enumerate(CLASSES)))
    return put(folder / "annotations.csv", table(rows))


def csv_open_images(folder, photos):
    rows = [
        (photo.stem, "xclick", f"/m/0{name}", 1, x1 / w, x2 / w, y1 / h, y2 / h, 0)
        for photo in photos
        for (name, x1, y1, x2, y2), (w, h) in ((box, photo.size) for box in photo.boxes)
    ]
    header = "ImageID", "Source", "LabelName", "Confidence", "XMin", "XMax", "YMin", "YMax", "IsGroupOf"
    put(folder / "class-descriptions-boxable.csv", table((f"/m/0{name}", name) for name in CLASSES))
    return put(folder / "annotations-bbox.csv", table([header, *rows]))


def csv_spreadsheet(folder, photos):
    """A title, semicolons, decimal commas, and columns in another order."""
    rows = [
        (f"{y2 - y1},0", name, f"{x1},00", photo.name, y1, x2 - x1)
        for photo in photos
        for name, x1, y1, x2, y2 in photo.boxes
    ]
    header = "BBox Height", "Label", "bbox_x", "Image name", "bbox_y", "bbox_width (px)"
    return put(folder / "boxes.csv", table([("Orchard, 2026",), (), header, *rows], ";").encode("utf-16"))


TOOLS = {  # with the format that each is read as
    write: format
    for format, writers in {
        "cvat": [cvat],
        "label_studio": [label_studio, label_studio_min, label_studio_csv],
        "via": [via, via_project, via_csv, via_3],
        "supervisely": [supervisely],
        "createml": [createml, createml_labelimg],
        "kitti": [kitti],
        "huggingface": [huggingface],
        "csv": [csv_tensorflow, csv_retinanet, csv_open_images, csv_spreadsheet],
    }.items()
    for write in writers
}
