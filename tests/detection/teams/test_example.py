import runpy
from dataclasses import replace
from pathlib import Path

import torch

EXAMPLE = Path(__file__).parents[3] / "examples" / "add_teams.py"


def test_an_outside_detector_learns_and_each_team_answers_for_its_own_scales():
    example = runpy.run_path(str(EXAMPLE))
    model, (images, objects) = example["main"](), example["draw"](300)
    assert example["validate"](model, images, objects)[0] > 0.7
    answering = model.teams.of_query[model(images)[0].argmax(1)]
    by_scale = torch.bucketize(objects[:, 0, 2:].prod(1).sqrt(), torch.tensor([0.2, 0.4]))
    assert (answering == by_scale).float().mean() > 0.9


def test_each_part_that_is_switched_off_changes_the_training():
    example = runpy.run_path(str(EXAMPLE))
    config = replace(example["CONFIG"], position_radius=0.0)  # so that the constraint binds from the start

    def anchors(**parts):
        return example["main"](replace(config, **parts), epochs=2, steps=1).anchors

    whole = anchors()
    assert torch.equal(anchors(), whole)
    assert not any(
        torch.equal(anchors(**{part: False}), whole) for part in ("grouping", "position", "preference")
    )
    assert torch.equal(anchors(position=False), anchors(position_weight=0.0))


def test_the_example_uses_nothing_but_the_teams():
    imports = [line for line in EXAMPLE.read_text(encoding="utf-8").splitlines() if " import " in line]
    assert [line.split()[1] for line in imports if "teamdetr" in line] == ["teamdetr.detection.teams"]
