"""A toy column, a weight for each object. This file and a row in ``COLUMNS`` are all that it needs."""

import torch
from torch import nn

from teamdetr.detection.core.columns import Column
from teamdetr.detection.models.heads import ColumnHead

WEIGHTS = Column(name="weights", key="kilograms", head=f"{__name__}:WeightHead")


class WeightHead(ColumnHead):
    def __init__(self, config, channels):
        super().__init__()
        self.linear = nn.Linear(config.width, 1)

    def forward(self, inputs):
        return self.linear(inputs.content).squeeze(-1)

    def loss(self, state, outputs, assignment, targets):
        wanted = torch.cat([t.columns["weights"] for t in targets])[assignment.objects[-1]]
        _, images, queries = assignment.index
        return (state[images[-1], queries[-1]] - wanted).abs().sum()
