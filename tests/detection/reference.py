"""The reference vectors: outputs of the published programs on weights and images that can be rebuilt."""

import argparse
import importlib.util

import numpy as np
import torch

from teamdetr.detection.models.structures import Targets

NAMES = [
    "detr-r50",
    "conditional-detr-r50",
    "anchor-detr-r50",
    "dab-detr-r50",
    "dn-detr-r50",
    "dino-4scale-1stage-r50",
    "team-dab-detr-r50",
    "team-dab-detr-r101",
    "team-dn-detr-r50",
    "team-dino-4scale-1stage-r50",
]


class Vector:
    def __init__(self, shared, name):
        folder = shared / "reference"
        spec = importlib.util.spec_from_file_location("fill", folder / "fill.py")
        self.fill = importlib.util.module_from_spec(spec)
        exec(spec.loader.get_source("fill"), vars(self.fill))  # an import would write a cache beside it
        self.manifest = self.fill.load_manifest(folder / "manifests" / f"{name}.json")
        self.want = dict(np.load(folder / "expected" / f"{name}.npz"))
        self.seed = int(self.want["seed"])

    def tensors(self, seed=None):
        weights = self.fill.state_dict(self.manifest, self.seed if seed is None else seed)
        assert seed is not None or self.fill.checksum(weights) == self.want["weights_crc"]
        return {key: torch.from_numpy(array) for key, array in weights.items()}

    def write_checkpoint(self, path, seed=None):
        torch.save({"model": self.tensors(seed), "args": argparse.Namespace(**self.manifest["args"])}, path)
        return path

    def batch(self, sizes=None, seed=None):
        arrays = self.fill.batch(self.want["sizes"] if sizes is None else sizes, seed or self.seed)
        return tuple(torch.from_numpy(array) for array in arrays)

    def targets(self):
        images, boxes, labels = (torch.tensor(self.want[f"target_{k}"]) for k in ("image", "boxes", "labels"))
        return [
            Targets(boxes=boxes[images == image], labels=labels[images == image].long(), size=tuple(size))
            for image, size in enumerate(self.want["sizes"].tolist())
        ]


def matched_queries(matches, num_objects):
    """(L, N): the query of each object, or -1."""
    table = torch.full((len(matches.objects), num_objects), -1)
    return table.scatter(1, matches.objects, matches.index[2])
