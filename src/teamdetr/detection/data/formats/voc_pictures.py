"""The masks of a VOC dataset that has the folder SegmentationObject."""

import math
from collections import defaultdict

import numpy as np

from teamdetr.detection.core.nms import pairwise_iou
from teamdetr.detection.data.annotations import (
    UNNAMED,
    Annotation,
    RawDataset,
    classes_in,
)
from teamdetr.detection.data.formats.class_lists import find_class_list
from teamdetr.detection.data.formats.mask_objects import (
    OBJECT_FOLDER,
    class_picture,
    counted_from_background,
    voc_objects,
)
from teamdetr.detection.data.formats.mask_pictures import regions_of
from teamdetr.detection.data.paths import (
    Tree,
    nearest_namesake,
)
from teamdetr.errors import InputError


def add_voc_masks(raw: RawDataset, tree: Tree) -> None:
    """Give VOC's objects their masks from SegmentationObject. CVAT has some objects only there."""
    by_stem = defaultdict(list)
    for path in tree.images:
        if path.parts[-2] == OBJECT_FOLDER or path.parts[-3:-2] == (OBJECT_FOLDER,):
            by_stem[path.stem].append(path)
    images = [(entry, entry.image.path) for entry in raw.entries if entry.image.path] if by_stem else []
    masks = [
        (e, mask)
        for e, image in images
        if (mask := nearest_namesake(image, by_stem[image.stem], tree.root).path)
    ]
    if not masks:
        return
    listed = find_class_list(tree, masks[0][1])
    # Another list may number the classes for some other use.
    names = counted_from_background(listed) if listed and listed.file.name == "labelmap.txt" else None
    paths = [mask for _, mask in masks]
    pictures = regions_of(paths + [p for p in map(class_picture, paths) if names and p.is_file()], tree.root)
    raw.warnings += [
        f"{error} The boxes are kept." for error in pictures.values() if isinstance(error, InputError)
    ]
    for entry, mask in masks:
        painted = voc_objects(mask, pictures, names, UNNAMED)
        spare = _attach(entry.boxes, painted)
        entry.boxes += [box for box in spare if box.label != UNNAMED]
    raw.classes = classes_in(raw.entries)


def _attach(boxes: list[Annotation], painted: list[Annotation]) -> list[Annotation]:
    """Each mask goes to the box that fits it best, and among equals in order. Returns those left over."""
    own, theirs = (
        np.nan_to_num(np.reshape([box.xywh for box in each], (-1, 4))) for each in (boxes, painted)
    )
    ious = pairwise_iou(own, theirs, np.zeros(len(theirs), np.bool_))
    spare = dict(enumerate(painted))
    while ious.size and np.nanmax(ious, initial=-math.inf) > 0.25:
        row, column = np.unravel_index(np.nanargmax(ious), ious.shape)
        ious[row] = ious[:, column] = 0
        mask = spare.pop(int(column)).mask
        if boxes[row].mask is None:
            boxes[row] = boxes[row].with_mask(mask)
    return list(spare.values())
