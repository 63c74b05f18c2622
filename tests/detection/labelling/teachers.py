"""Stand-ins for OWL whose right answers are known, tiny real models, and ways to look at a dataset."""

import json
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling.owl import Patches
from tests.detection.predicting.stand_ins import COLOURS, ColourFinder, painted

_WIDTH = len(COLOURS) + 2  # an axis for each colour, one for the background and one for other words


class ColourOwl:
    """It knows the names of three colours. Each patch of colour gets a box and a looser double."""

    name = "colour-owl"

    def __init__(self, *_):
        pass

    def queries(self, texts):
        axes = [next((k for k, name in enumerate(COLOURS) if name in text), _WIDTH - 1) for text in texts]
        return torch.eye(_WIDTH)[axes]

    def patches(self, image):
        (found,) = ColourFinder().detect([image])
        boxes = torch.from_numpy(found.boxes_xyxy)
        looks = self.queries(found.labels.tolist())
        background = torch.eye(_WIDTH)[[-2]]
        embeddings = F.normalize(torch.cat([looks, looks + 0.3 * background, background]), dim=1)
        boxes = torch.cat([boxes, boxes + 1, torch.tensor([[0.0, 0, 3, 3]])])
        shifts, scales = torch.full((len(boxes), 1), -0.9), torch.full((len(boxes), 1), 10.0)
        return Patches(boxes, embeddings, shifts, scales, image.size)


class Watched(ColourFinder):
    """It counts its images, and is interrupted when asked for one more than ``limit``."""

    def __init__(self, limit=None):
        super().__init__()
        self.seen, self._limit = 0, limit

    def detect(self, images, at_least=0):
        for found in super().detect(images):
            if self.seen == self._limit:
                raise KeyboardInterrupt
            self.seen += 1
            yield found


def paint(folder, numbers, colours=("red", "blue")):
    """An image for each number, with a box of each colour. Returns their rows by file name."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    truth = {}
    for number in numbers:
        rows = [(name, 4 + number, 4 + 20 * k, 30 + number, 20 + 20 * k) for k, name in enumerate(colours)]
        painted(rows).save(Path(folder, f"{number}.png"))
        truth[f"{number}.png"] = sorted(rows)
    return truth


def labels_in(folder):
    dataset = read_dataset(folder)
    return {
        sample.path.name: sorted(
            (dataset.classes[label], *np.round(box).tolist())
            for label, box in zip(sample.objects.labels, sample.objects.boxes_xyxy, strict=True)
        )
        for samples in dataset.splits.values()
        for sample in samples
    }


def save_tiny_owl(folder, kind):
    """``kind`` is "OwlViT" or "Owlv2". Its tokens are single letters."""
    import transformers

    letters = [*"abcdefghijklmnopqrstuvwxyz"]
    tokens = ["!", *letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: k for k, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder, pad_token="!", model_max_length=24)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(
        text_config=sizes | {"vocab_size": len(tokens), "max_position_embeddings": 24},
        vision_config=sizes | {"image_size": 64, "patch_size": 16},
        projection_dim=16,
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}ForObjectDetection")(config).eval()
    for parameter in [*model.box_head.parameters(), *model.class_head.parameters()]:
        torch.nn.init.normal_(parameter, std=0.1)
    images = getattr(transformers, f"{kind}ImageProcessor")(size={"height": 64, "width": 64})
    processor = getattr(transformers, f"{kind}Processor")(images, tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def save_tiny_sam(folder):
    import transformers

    vision = {"hidden_size": 16, "mlp_dim": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision |= {"image_size": 128, "output_channels": 32, "num_pos_feats": 16, "global_attn_indexes": [1]}
    config = transformers.SamConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    torch.manual_seed(0)
    model = transformers.SamModel(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(folder)
    return model
