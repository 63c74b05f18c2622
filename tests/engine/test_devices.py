from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch

from teamdetr.engine import session
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.folder import read_history
from teamdetr.engine.interrupts import Interrupted
from teamdetr.errors import InputError
from teamdetr.runtime import devices
from tests.engine import toy


class Pair(NamedTuple):
    tensor: torch.Tensor
    name: str


@dataclass(frozen=True)
class Batch:
    parts: dict


def test_tensors_move_wherever_they_are_in_a_batch():
    batch = Batch({"a": [Pair(torch.ones(1), "x")], "b": (torch.ones(1), 3)})
    moved = devices.to_device(batch, torch.device("meta"))
    assert moved.parts["a"][0].tensor.is_meta and moved.parts["b"][0].is_meta
    assert (moved.parts["a"][0].name, moved.parts["b"][1]) == ("x", 3)
    assert batch.parts["b"][0].is_cpu


@pytest.mark.parametrize("name", ["cuda:99", "tpu"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InputError, match=name):
        devices.choose_device(name)


def test_a_device_that_cannot_compute_gives_way_to_the_cpu(monkeypatch, messages):
    monkeypatch.setattr(devices, "_find", lambda name: torch.device("meta"))  # it has no values to read
    assert devices.choose_device() == torch.device("cpu")
    assert "meta failed a trial step" in messages.text


@pytest.fixture
def apple(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


def test_apples_gpu_is_found_by_the_name_that_its_tensors_give(apple, monkeypatch):
    monkeypatch.setattr(devices, "_compute_on", lambda device: 0)
    assert devices.choose_device("mps:0").type == "mps"
    assert TrainConfig(device="mps:0").device == "mps:0"


def test_an_operation_that_apples_gpu_lacks_is_named_with_the_cure(apple, monkeypatch, messages):
    def lack(device):
        raise NotImplementedError("The operator 'aten::grid_sampler_2d_backward' is not on MPS. Vote for it.")

    monkeypatch.setattr(devices, "_compute_on", lack)
    assert devices.choose_device("mps").type == "cpu"
    assert "grid_sampler_2d_backward" in messages.text and "needs 2.13" in messages.text


@pytest.mark.parametrize(
    ("processes_here", "indices", "is_refused"),
    [(2, (1, 1), True), (2, (0, 0), True), (2, (0, 1), False), (1, (1,), False)],
)
def test_two_processes_are_never_given_one_gpu(monkeypatch, processes_here, indices, is_refused):
    monkeypatch.setattr(session.processes, "world_size", lambda: 2)
    monkeypatch.setattr(session.processes, "gather", lambda value: [value, value])
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes_here))
    with pytest.raises(InputError, match="cannot share") if is_refused else nullcontext():
        for rank, index in enumerate(indices):
            monkeypatch.setenv("LOCAL_RANK", str(rank))
            session._check_devices(torch.device("cuda", index))


def test_a_working_device_passes_the_trial_even_during_inference():
    with torch.inference_mode():
        assert devices._compute_on(torch.device("cpu")) == 64


def test_a_device_that_cannot_run_the_model_gives_way_to_the_cpu(tmp_path, monkeypatch, messages):
    toy.train(tmp_path / "cpu")
    monkeypatch.setattr(session, "choose_device", lambda name: torch.device("meta"))
    toy.train(tmp_path / "fallen")
    assert "meta failed a trial step" in messages.text
    toy.assert_same(tmp_path / "fallen", tmp_path / "cpu")


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_trial_step_leaves_no_trace_in_a_new_or_a_resumed_run(tmp_path, monkeypatch, optimizer):
    common = "width=32", f"train.optimizer={optimizer}"
    toy.train(tmp_path / "plain", *common)
    monkeypatch.setattr(session, "_needs_trial", lambda device: True)
    with pytest.raises(Interrupted):
        toy.train(tmp_path / "tried", *common, "mishap.signal=SIGINT", "mishap.step=12")
    toy.resume(tmp_path / "tried")
    toy.assert_same(tmp_path / "tried", tmp_path / "plain")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["auto", "bfloat16", "float16"])
def test_every_precision_learns_and_skips_a_bad_step(tmp_path, device, precision):
    common = "train.epochs=12", "width=32", "noisy=false", "mishap.nan_steps=[7]", "train.optimizer=muon"
    toy.train(tmp_path, f"train.device={device}", f"train.precision={precision}", *common)
    first, *_, last = read_history(tmp_path)
    assert last["error"] < min(0.02, first["error"]) and last["skipped_steps"] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_computes_what_the_cpu_does(tmp_path, compiled):
    toy.train(tmp_path / "cpu", "noisy=false")
    toy.train(
        tmp_path / "cuda",
        "noisy=false",
        "train.device=cuda",
        "train.precision=float32",
        f"train.compile={compiled}",
    )
    toy.assert_same(tmp_path / "cuda", tmp_path / "cpu", tolerance=1e-3)
