"""Put the weights of scripts/pretrain.py into the package.

    python scripts/pack_head.py WEIGHTS DATA...            # team-pico
    python scripts/pack_head.py WEIGHTS --model team-small

What only pretraining needs is dropped. team-pico's file also holds the prototypes' whitening, which is fitted
to the objects of DATA.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.export.accuracy import spread
from teamdetr.detection.inference.pytorch import to_pixels
from teamdetr.detection.models.backbones.backbone import Backbone
from teamdetr.detection.models.nano.config import head_of
from teamdetr.detection.models.nano.prototypes import Prototypes, box_means
from teamdetr.detection.models.presets import create_model
from teamdetr.imaging.images import load_image

IMAGES = 1500
OBJECTS_PER_IMAGE = 4  # so that crowds do not outweigh the rest
SEEN = Preprocessing(mode="stretch", size=(320, 320))


def object_features(prototypes: Prototypes, samples: Sequence[Sample]) -> Tensor:
    features = []
    for sample in samples:
        pixels, _ = to_pixels([SEEN.resize(load_image(sample.path))], SEEN)
        boxes = to_cxcywh(torch.from_numpy(sample.objects.box_shares[:OBJECTS_PER_IMAGE]))
        features.append(box_means(prototypes.features(pixels), boxes[None])[0])
    return torch.cat(features)


def whitening(backbone: Backbone, data: Sequence[str]) -> dict[str, Tensor]:
    prototypes = Prototypes(1)
    prototypes.reference.load_state_dict(backbone.state_dict())
    samples = [sample for path in data for sample in read_dataset(path).samples]
    prototypes.fit_whitening(object_features(prototypes, spread(samples, IMAGES)))
    fitted = {"centre": prototypes.centre, "scale": prototypes.scale, "axes": prototypes.axes.half()}
    return {f"prototypes.{name}": tensor for name, tensor in fitted.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--model", default="team-pico")
    options = parser.parse_args()
    if options.model == "team-pico" and not options.data:
        parser.error("team-pico needs DATA.")

    model = create_model(options.model, 1, pretrained=False)
    own = model.state_dict()
    head = {key: tensor for key, tensor in load_file(options.weights).items() if key in own}
    model.load_state_dict(head, strict=False)
    if options.model == "team-pico":
        head |= whitening(model.backbone, options.data)
    save_file(head, head_of(model.config.backbone))


if __name__ == "__main__":
    main()
