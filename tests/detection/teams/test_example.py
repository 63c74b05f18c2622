import runpy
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


def test_the_example_uses_nothing_but_the_teams():
    imports = [line for line in EXAMPLE.read_text(encoding="utf-8").splitlines() if " import " in line]
    assert [line.split()[1] for line in imports if "teamdetr" in line] == ["teamdetr.detection.teams"]
