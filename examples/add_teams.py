"""Add Team DETR to a detector of your own, through ``teamdetr.detection.teams`` alone.

    python examples/add_teams.py

The detector is a small one whose queries are anchor boxes, and it learns to find drawn rectangles. The
lines marked TEAM are all that teams need. Boxes are (cx, cy, w, h), as shares of the image.
``TeamConfig`` switches each of the three parts off: ``main(replace(CONFIG, position=False))``.
"""

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou

from teamdetr.detection.teams import PreferenceTracker, TeamConfig, Teams, position_loss

SIDE, CELLS, WIDTH, QUERIES = 32, 8, 32, 24
CONFIG = TeamConfig(shares=(0.4, 0.35, 0.25), tau=16)  # TEAM: the paper's cuts, 0.2 and 0.4


class Detector(nn.Module):
    def __init__(self, config: TeamConfig) -> None:
        super().__init__()
        self.teams = Teams(config, QUERIES)  # TEAM
        self.anchors = nn.Parameter(self.teams.initial_anchors())  # TEAM: each team starts at its own size
        self.backbone = nn.Sequential(
            nn.Conv2d(1, WIDTH, 4, stride=4), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        )
        centres = (torch.arange(CELLS) + 0.5) / CELLS
        self.register_buffer("cell_centres", torch.cartesian_prod(centres, centres).flip(1))  # x, y
        self.embed_cell, self.embed_anchor = nn.Linear(2, WIDTH), nn.Linear(4, WIDTH)
        self.decoder = nn.TransformerDecoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, Q) and boxes (B, Q, 4) for images (B, 1, SIDE, SIDE)."""
        memory = self.backbone(images).flatten(2).mT + self.embed_cell(self.cell_centres)
        queries = self.embed_anchor(self.anchors).expand(len(images), -1, -1)
        nearness = -30 * (self.anchors[:, None, :2] - self.cell_centres).square().sum(-1)
        content = self.decoder(queries, memory, self.teams.mask, nearness)  # TEAM: see only your team
        predicted = self.head(content)
        return predicted[..., 0] - 3, self.anchors + 0.1 * predicted[..., 1:]


def set_loss(model: Detector, logits: Tensor, boxes: Tensor, objects: Tensor) -> Tensor:
    """Match each image's objects (B, N, 4) to queries, and score the match."""
    distances = torch.cdist(boxes, objects, p=1)  # (B, Q, N)
    is_matched = torch.zeros_like(distances)
    for image, cost in enumerate((5 * distances - logits.sigmoid()[..., None]).detach()):
        queries, matched = model.teams.match(cost, objects[image])  # TEAM: only within an object's team
        is_matched[image, queries, matched] = 1
    class_loss = nn.functional.binary_cross_entropy_with_logits(logits, is_matched.sum(2), reduction="sum")
    loss = (class_loss + 5 * (distances * is_matched).sum()) / len(objects.flatten(0, 1))
    config = model.teams.config
    if config.position:  # TEAM
        loss = loss + config.position_weight * position_loss(boxes, model.anchors, config.position_radius)
    return loss


@torch.no_grad()
def validate(model: Detector, images: Tensor, objects: Tensor) -> tuple[float, Tensor]:
    """The mean IoU of each image's most confident box with its object, and each query's preference."""
    logits, boxes = model(images)
    tracker = PreferenceTracker(model.teams.config.tau)  # TEAM
    tracker.update(logits, boxes)  # TEAM: once for each batch of the validation images
    best = boxes[torch.arange(len(boxes)), logits.argmax(1)]
    overlaps = box_iou(*(box_convert(some, "cxcywh", "xyxy") for some in (best, objects[:, 0]))).diagonal()
    return overlaps.mean().item(), tracker.anchors(model.anchors)  # TEAM


def draw(count: int) -> tuple[Tensor, Tensor]:
    """Images with a rectangle each, and its box (count, 1, 4)."""
    sizes = (0.12 + 0.45 * torch.rand(count, 1)) * (0.8 + 0.4 * torch.rand(count, 2))
    centres = sizes / 2 + (1 - sizes) * torch.rand(count, 2)
    gaps = ((torch.arange(SIDE) + 0.5) / SIDE - centres[..., None]).abs()
    across, down = (SIDE * (sizes[..., None] / 2 - gaps) + 0.5).clamp(0, 1).unbind(1)
    return (down[:, :, None] * across[:, None])[:, None], torch.cat([centres, sizes], dim=1)[:, None]


def main(config: TeamConfig = CONFIG, epochs: int = 4, steps: int = 120) -> Detector:
    torch.manual_seed(0)
    model = Detector(config)
    validation = draw(400)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * steps)
    for epoch in range(1, epochs + 1):
        for _ in range(steps):
            images, objects = draw(16)
            optimiser.zero_grad()
            set_loss(model, *model(images), objects).backward()
            optimiser.step()
            schedule.step()
        overlap, preferences = validate(model, *validation)
        print(f"Epoch {epoch}: mean IoU {overlap:.2f}")
        if config.preference and epoch < epochs:  # the final model keeps the anchors that it was scored with
            model.anchors.data.copy_(preferences)  # TEAM
    return model


if __name__ == "__main__":
    main()
