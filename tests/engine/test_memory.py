"""A device whose memory holds only so many samples, and fewer once the stem has thawed."""

import pytest
import torch

from teamdetr.engine import session
from teamdetr.engine.folder import read_history
from teamdetr.errors import TeamDetrError
from tests.engine import toy


def limit_memory(monkeypatch, most):
    """Returns the sizes of the passes that failed."""
    failed = []

    def loss(task, model, batch, original=toy.Toy.loss):
        terms = original(task, model, batch)
        if task.model.stem.weight.requires_grad and len(batch[1]) > most:
            failed.append((batch[0], len(batch[1])))
            terms["loss"].backward()  # gradients that must not reach the optimiser
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return terms

    monkeypatch.setattr(toy.Toy, "loss", loss)
    return failed


def test_a_trial_finds_the_passes_that_the_thawed_model_needs(tmp_path, monkeypatch):
    toy.train(tmp_path / "told", "noisy=false", "train.accumulation=4")
    monkeypatch.setattr(session, "_needs_trial", lambda device: True)
    failed = limit_memory(monkeypatch, most=3)
    toy.train(tmp_path / "tried", "noisy=false")
    assert failed == [(0, 8), (0, 4)]
    toy.assert_same(tmp_path / "tried", tmp_path / "told")


def test_a_run_that_runs_out_repeats_the_step_in_more_passes(tmp_path, monkeypatch, messages):
    toy.train(tmp_path / "roomy", "noisy=false")
    failed = limit_memory(monkeypatch, most=3)
    toy.train(tmp_path / "tight", "noisy=false")
    assert failed == [(10, 8), (10, 4)] and "split into 4 passes" in messages.text
    toy.assert_same(tmp_path / "tight", tmp_path / "roomy", tolerance=1e-5)


def test_memory_too_small_for_one_sample_ends_a_run_that_can_be_resumed(tmp_path):
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(TeamDetrError, match=r"(?s)Out of memory.*--resume"),
    ):
        limit_memory(patch, most=0)
        toy.train(tmp_path, "noisy=false")
    toy.resume(tmp_path)
    assert read_history(tmp_path)[-1]["step"] == 20
