"""Scenes and settings on which a whole run takes a second or two."""

from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset

SCENES = SceneConfig(
    size=(96, 64), objects=(1, 3), scale_range=(0.18, 0.6), classes=SceneConfig().classes[:2]
)
_COMMON = {"architecture.backbone.weights": "random", "report": False, "train.device": "cpu"}
NANO = _COMMON | {
    "architecture.backbone.name": "test_resnet",
    "architecture.width": 32,
    "architecture.num_queries": 12,
    "architecture.pyramid_blocks": 1,
}
DAB = _COMMON | {
    "model": "team-dab-detr-r50",
    "architecture.backbone.name": "test_resnet",
    "architecture.width": 32,
    "architecture.heads": 2,
    "architecture.ffn_width": 32,
    "architecture.encoder_layers": 1,
    "architecture.decoder_layers": 2,
    "architecture.num_queries": 12,
}


def scenes(folder, train=8, val=4, test=4, format="coco"):
    return generate_dataset(folder, SCENES, train=train, val=val, test=test, format=format)


def as_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
