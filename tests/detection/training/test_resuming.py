"""No run of a real detector is lost. tests/engine tries the same mishaps at many more moments, on a toy."""

import errno
import os
import signal
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from teamdetr.cli import training as cli
from teamdetr.detection.training.feature_cache import FeatureCache
from teamdetr.detection.training.task import DetectionTask
from teamdetr.detection.training.views import AugmentedImages
from teamdetr.engine.checkpoints import load_checkpoint
from teamdetr.engine.folder import RunFolder, read_history
from tests.detection.training import commands
from tests.detection.training.commands import DAB, NANO, assert_identical, train, words
from tests.engine import toy

# Twelve steps, validated after every third. Features are cached for six, and then the backbone trains.
THAWING = NANO | {"train.epochs": 4, "thaw": 0.5, "reuse": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return commands.scenes(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return train(data, "--out", tmp_path_factory.mktemp("unbroken"), settings=THAWING)


@contextmanager
def during_steps(action):
    """Call ``action`` with the number of each step, from 1."""
    steps, loss = iter(range(1, 10**6)), DetectionTask.loss

    def loss_after_action(*arguments):
        action(next(steps))
        return loss(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DetectionTask, "loss", loss_after_action)
        yield


def stop(run_cli, data, folder, last_step, number=signal.SIGINT, settings=THAWING):
    with during_steps(lambda step: step == last_step and signal.raise_signal(number)):
        status, _, said = run_cli(*words(data, "--out", folder, settings=settings))
    assert status == 128 + number and f"Stopped at step {last_step}, and saved" in said
    assert said.rstrip().endswith(f"teamdetr train --resume {folder}")


def test_kill_9_then_resume_ends_with_the_weights_of_an_unbroken_run(data, unbroken, tmp_path, run_cli):
    with commands.running(words(data, "--out", tmp_path, settings=THAWING)) as process:
        commands.wait_for_validation(process)
        process.suspend()
        for rival in (words("--resume", tmp_path), words(data, "--out", tmp_path, settings=THAWING)):
            status, _, said = run_cli(*rival)
            assert status == 2 and "another run is writing" in said
        process.kill()
    killed = load_checkpoint(tmp_path / "checkpoint")
    assert not killed["record"]["is_finished"]
    assert_identical(train("--resume", tmp_path), unbroken)


def test_a_run_that_is_killed_while_it_imports_torch_resumes_too(data, unbroken, tmp_path):
    (tmp_path / "torch.py").write_text("import os\nos._exit(137)\n")  # found first, in the working folder
    with commands.running(words(data, "--out", "run", settings=THAWING), cwd=tmp_path) as process:
        assert process.wait(600) == 137
    assert_identical(train("--resume", tmp_path / "run"), unbroken)


# Among cached views, with a validation due at the thaw itself, and after it.
@pytest.mark.parametrize(("step", "number"), [(4, signal.SIGINT), (6, signal.SIGTERM), (8, signal.SIGINT)])
def test_a_signal_saves_and_the_run_resumes_exactly(data, unbroken, tmp_path, run_cli, step, number):
    stop(run_cli, data, tmp_path, step, number)
    stopped = load_checkpoint(tmp_path / "checkpoint")["model"]
    assert_identical(train("--resume", tmp_path), unbroken)
    ended = commands.outcome(tmp_path)["trained"]
    assert any(not torch.equal(ended[key], stopped[key]) for key in ended if key.startswith("backbone."))


@pytest.mark.parametrize(
    "change", [{}, {"model": "team-dino-4scale-1stage-r50", "recipe": "paper"}], ids=["dab", "dino-paper"]
)
def test_the_papers_models_resume_exactly(data, tmp_path, run_cli, change):
    settings = DAB | {"architecture.dropout": 0.1, "train.batch_size": 6, "train.epochs": 2} | change
    stop(run_cli, data, tmp_path / "stopped", 3, settings=settings)
    train(data, "--out", tmp_path / "unbroken", settings=settings)
    assert_identical(train("--resume", tmp_path / "stopped"), tmp_path / "unbroken")


def test_a_minutes_run_continues_with_its_remaining_time(data, tmp_path, run_cli, monkeypatch):
    def tick(step):
        clock.now += 10

    monkeypatch.setattr(cli, "Clock", lambda: clock)
    length = {"train.minutes": 2, "validation_images": 1}
    clock = toy.StepClock()
    with during_steps(tick):
        stop(run_cli, data, tmp_path, 5, settings=NANO | {"thaw": 0.5, "reuse": 2} | length)
        clock = toy.StepClock(10)  # starting again counts too
        train("--resume", tmp_path)
    assert 50 <= clock.seconds() <= 70 and read_history(tmp_path)[-1]["seconds"] == 50 + clock.seconds()


def test_a_full_disk_and_then_a_damaged_checkpoint_lose_nothing(
    data, unbroken, tmp_path, run_cli, monkeypatch
):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        during_steps(lambda n: n == 7 and patch.setattr(os, "fsync", no_space)),
    ):
        status, _, said = run_cli(*words(data, "--out", tmp_path, settings=THAWING))
    assert status == 1 and "No space left on device" in said and "--resume" in said
    assert run_cli("eval", tmp_path, data)[0] == 0

    latest = max(RunFolder(tmp_path).checkpoint.glob("*.pt"))
    latest.write_bytes(latest.read_bytes()[:5000])
    status, _, said = run_cli(*words("--resume", tmp_path))
    assert status == 0 and f"{latest} is damaged" in said and "Resuming at step 3" in said
    assert_identical(tmp_path, unbroken)


@pytest.mark.parametrize("model", [NANO | {"reuse": 1, "thaw": 0}, DAB], ids=["nano", "dab"])
def test_non_finite_steps_are_skipped_and_a_streak_stops_the_run(data, tmp_path, run_cli, monkeypatch, model):
    def batch(views, numbers, is_mild=False, original=AugmentedImages.batch):
        loaded = original(views, numbers, is_mild)
        is_bad = len(numbers) == 1 and (numbers[0] == 1 or numbers[0] >= 3)
        return replace(loaded, pixels=loaded.pixels * torch.nan) if is_bad else loaded

    monkeypatch.setattr(AugmentedImages, "batch", batch)
    settings = model | {"train.batch_size": 1, "train.epochs": 2}
    status, _, said = run_cli(*words(data, "--out", tmp_path, settings=settings))
    assert status == 1 and "not finite for 20 steps in a row" in said and "--set train.lr=" in said
    assert [line["skipped_steps"] for line in read_history(tmp_path)] == [10]
    state = load_checkpoint(tmp_path / "checkpoint")
    assert all(tensor.isfinite().all() for name in ("model", "average") for tensor in state[name].values())


@pytest.mark.slow
@pytest.mark.parametrize(("change", "warnings"), [({"train.lr": 1e-9}, 1), ({}, 0)], ids=["stuck", "sound"])
def test_a_run_that_is_not_learning_says_so_early(data, tmp_path, run_cli, change, warnings):
    with during_steps(lambda step: step == 61 and signal.raise_signal(signal.SIGINT)):
        _, _, said = run_cli(*words(data, "--out", tmp_path, "--epochs", 80, settings=NANO | change))
    assert said.count("The run is not learning") == warnings and "Stopped at step 61" in said


def test_a_second_thread_computes_the_features_and_changes_no_result(data, tmp_path, run_cli, monkeypatch):
    frozen, before = THAWING | {"thaw": 1, "train.validations": 1}, torch.get_num_threads()
    workers, features, counts = set(), FeatureCache._compute, set()

    def watched(*arguments):
        workers.add((threading.current_thread().name, torch.get_num_threads()))
        return features(*arguments)

    try:
        torch.set_num_threads(1)
        alone = train(data, "--out", tmp_path / "alone", settings=frozen)
        torch.set_num_threads(2)
        monkeypatch.setattr(FeatureCache, "_compute", watched)
        with during_steps(lambda _: counts.add(torch.get_num_threads())):
            shared = train(data, "--out", tmp_path / "shared", settings=frozen)
        assert (workers, counts, torch.get_num_threads()) == ({("loader_0", 1)}, {1}, 2)

        stop(run_cli, data, tmp_path / "stopped", 4)
        assert torch.get_num_threads() == 2
        with during_steps(lambda _: counts.add(torch.get_num_threads())):
            thawed = train(data, "--out", tmp_path / "thawed", settings=THAWING)
        assert counts == {1, 2}
        assert_identical(train("--resume", tmp_path / "stopped"), thawed)
    finally:
        torch.set_num_threads(before)
    losses = [read_history(run)[-1]["loss"] for run in (alone, shared)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
