"""What the class slots of an imported model mean."""

from collections.abc import Sequence

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing

# COCO's 80 categories at their ids; "-" marks an id that the dataset does not use.
_COCO = (
    "-, person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, "
    "traffic light, fire hydrant, -, stop sign, parking meter, bench, bird, cat, dog, horse, "
    "sheep, cow, elephant, bear, zebra, giraffe, -, backpack, umbrella, -, "
    "-, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, "
    "baseball glove, skateboard, surfboard, tennis racket, bottle, -, wine glass, cup, fork, knife, "
    "spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, "
    "donut, cake, chair, couch, potted plant, bed, -, dining table, -, -, "
    "toilet, -, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, "
    "toaster, sink, refrigerator, -, book, clock, vase, scissors, teddy bear, hair drier, "
    "toothbrush"
)
COCO_CLASSES = tuple(None if name == "-" else name for name in _COCO.split(", "))


def imported_info(
    name: str,
    classes: Sequence[str | None],
    preprocessing: Preprocessing = Preprocessing(),  # noqa: B008 (frozen)
) -> ModelInfo:
    """In the published programs a class's slot is its category id."""
    ids = tuple(None if label is None else slot for slot, label in enumerate(classes))
    return ModelInfo(name=name, classes=tuple(classes), category_ids=ids, preprocessing=preprocessing)
