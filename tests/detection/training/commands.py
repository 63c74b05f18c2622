"""``teamdetr train`` on tiny scenes with shrunk models, in this process or in one that can be killed."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import torch
from safetensors.torch import load_file

from teamdetr.cli import main
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.engine.checkpoints import load_checkpoint
from teamdetr.engine.folder import read_history
from tests.detection.tiny import SHRUNK

NANO = {
    "image_size": 64,
    "architecture.backbone.name": "test_resnet",
    "architecture.backbone.weights": "random",
    "architecture.width": 32,
    "architecture.pyramid_blocks": 1,
    "train.batch_size": 4,
    "train.device": "cpu",
    "report": False,
}
DAB = {"model": "team-dab-detr-r50", "image_size": 64, "train.device": "cpu", "report": False}
DAB |= {f"architecture.{key}": value for key, value in SHRUNK.items()}


def scenes(folder, train=12, objects=(2, 4)):
    """Five images validate, so that two processes get unequal shares."""
    config = SceneConfig(size=(64, 64), objects=objects, scale_range=(0.15, 0.62), classes=("ball", "star"))
    return generate_dataset(folder, config, train=train, val=5)


def words(*arguments, settings=None):
    assignments = (word for key, value in (settings or {}).items() for word in ("--set", f"{key}={value}"))
    return ["train", *map(str, arguments), *assignments]


def train(*arguments, settings=None):
    """For a run that is expected to succeed; also in fixtures that outlive ``run_cli``."""
    with suppress(SystemExit):
        main(words(*arguments, settings=settings))
    folder = arguments[arguments.index("--resume" if "--resume" in arguments else "--out") + 1]
    assert load_checkpoint(folder / "checkpoint")["record"]["is_finished"]
    return folder


@contextmanager
def running(arguments, launcher=(), **options):
    """The command in a process of its own. Nothing that it started outlives the block."""
    command = [sys.executable, *launcher, "-m", "teamdetr", *arguments]
    with psutil.Popen(
        command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace", **options
    ) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in (*process.children(recursive=True), process):
                    member.kill()


def wait_for_validation(process):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if "(best)" in line:
            return
    raise AssertionError("".join(lines))


def outcome(folder):
    """All that a finished run computed: trained, averaged and published weights, anchors and the log."""
    state, lines = load_checkpoint(folder / "checkpoint"), read_history(folder)
    return {
        "trained": state["model"],
        "averaged": state["average"],
        "published": load_file(folder / "model/model.safetensors"),
        "anchors": [load_file(folder / line["arrays"]) for line in lines],
        "log": [{key: value for key, value in line.items() if key != "seconds"} for line in lines],
    }


def assert_identical(folder, other):
    found, expected = outcome(folder), outcome(other)
    assert found.pop("log") == expected.pop("log")
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
