"""Real detectors in two gloo processes on loopback, against one process with the whole batch."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from teamdetr.engine.checkpoints import load_checkpoint
from teamdetr.engine.folder import read_history
from tests.detection.training import commands
from tests.detection.training.commands import DAB, NANO, outcome, train, words

# With so large an eps AdamW is plain gradient descent, so the weights move by the sum of the gradients.
DESCENT = {
    "train.optimizer": "adamw",
    "train.betas": [0, 0],
    "train.eps": 1e6,
    "train.lr": 1e4,
    "train.clip": None,
    "train.weight_decay": 0,
    "backbone_lr": 1,
}


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """Two training images, one of them empty: in a batch of two, one process has no objects."""
    folder = commands.scenes(tmp_path_factory.mktemp("lopsided"), train=2, objects=(4, 4))
    (labels,) = folder.glob("**/*train*.json")
    coco = json.loads(labels.read_text())
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] == coco["images"][0]["id"]]
    labels.write_text(json.dumps(coco))
    return folder


def assert_like_one_process(two, data, settings, run_cli):
    one = train(data, "--out", two.with_name("one"), settings=settings)
    still = train(data, "--out", two.with_name("still"), settings=settings | {"train.lr": 1e-30})
    found, expected, start = outcome(two), outcome(one), outcome(still)["trained"]

    moved = {key: (tensor - start[key]).float().norm() for key, tensor in expected["trained"].items()}
    assert any(distance > 0 for key, distance in moved.items() if key.startswith("backbone."))
    for key, distance in moved.items():
        rounding = 3e-7 * start[key].float().norm() + 1e-8
        assert (
            found["trained"][key] - expected["trained"][key]
        ).float().norm() <= 2e-3 * distance + rounding, key
    for mine, other in zip(found["log"], expected["log"], strict=True):
        for key in ("loss", "gradient_norm", "AP", "AP50"):
            assert mine[key] == pytest.approx(other[key], rel=1e-3)
    first, last = (anchors["anchors"] for anchors in (expected["anchors"][0], expected["anchors"][-1]))
    assert not torch.allclose(first, last, atol=0.01)
    torch.testing.assert_close(found["anchors"], expected["anchors"], atol=1e-4, rtol=0)

    # eval sees each of the five images once.
    scores = json.loads(run_cli("eval", two, data, "--json")[1])
    assert 0 < scores["AP"] == pytest.approx(max(line["AP"] for line in found["log"]), rel=1e-3)


@pytest.mark.slow
def test_team_nano_in_two_processes_from_a_script_with_no_main_guard(tmp_path, run_cli):
    data = commands.scenes(tmp_path / "data", train=8)
    # Rehearsals draw noise, which depends on how a batch is divided.
    settings = (
        NANO | DESCENT | {"train.epochs": 2, "thaw": 0.5, "reuse": 2, "architecture.denoising_queries": 0}
    )
    (tmp_path / "script.py").write_text(
        "import teamdetr\nprint('started')\n"
        f"detector = teamdetr.train('data', processes=2, out='two', set={settings!r})\n"
        "print(type(detector).__name__)\n"
    )
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, timeout=600)
    assert (ended.returncode, ended.stdout.split()) == (0, [b"started", b"Detector"]), ended.stderr
    assert ended.stderr.count(b"100%") == 1 and b"rank" not in ended.stderr
    assert_like_one_process(tmp_path / "two", data, settings, run_cli)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_team_dab_detr_under_torchrun_on_two_nodes_one_of_which_has_no_objects(lopsided, tmp_path, run_cli):
    # L_pos is a mean over each process's own straying queries, as in the paper's code, so it is left out.
    settings = DAB | DESCENT | {"train.epochs": 3, "train.batch_size": 2, "team.position": False}
    settings |= {"augment.mosaic": 0, "augment.zoom": 1, "augment.stretch": 1}
    settings |= {"architecture.num_queries": 60, "team.shares": [0.2, 0.6, 0.2]}  # so that AP is above 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    with ExitStack() as stack:
        nodes = []
        for node in "01":  # each has the data at a path of its own, and the first alone writes
            shutil.copytree(lopsided, tmp_path / node / "data")
            command = commands.running(
                words("data", "--out", "two", settings=settings),
                [*launcher, f"--node-rank={node}"],
                cwd=tmp_path / node,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            )
            nodes.append(stack.enter_context(command))
        said = [node.communicate(timeout=600)[1] for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0], said
    assert [path.name for path in (tmp_path / "1").iterdir()] == ["data"]
    assert_like_one_process(tmp_path / "0/two", lopsided, settings, run_cli)


@pytest.mark.slow
def test_a_killed_worker_ends_the_job_and_it_resumes_within_its_minutes(lopsided, tmp_path):
    settings = NANO | {"train.batch_size": 2, "thaw": 0.5, "reuse": 2, "augment.mosaic": 0}
    settings |= {"train.minutes": 600, "train.validations": "epoch", "train.validation_share": 1}
    with commands.running(words(lopsided, "--out", tmp_path, "--processes", 2, settings=settings)) as job:
        commands.wait_for_validation(job)
        workers = job.children()
        next(worker for worker in workers if worker.environ()["RANK"] == "1").kill()
        said = job.communicate(timeout=600)[1]
        assert job.returncode == 1 and not any(worker.is_running() for worker in workers)
    assert "Process 1 of 2" in said and f"--resume {tmp_path}" in said and "Traceback" not in said

    # What remains is cut to a few seconds, since how long the first sitting took is up to the machine.
    at = load_checkpoint(tmp_path / "checkpoint")["position"]
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("minutes: 600.0", f"minutes: {(at['seconds'] + 12) / 60}"))
    # A process that took one step more than the other would wait for it in vain, and the run would fail.
    last = read_history(train("--resume", tmp_path))[-1]
    assert last["step"] > at["step"] and last["seconds"] > at["seconds"] and not last["skipped_steps"]
