"""What only a CUDA device can show. test_devices.py has the precisions and the comparison with the CPU."""

from itertools import islice

import pytest
import torch
from torch import nn

from teamdetr.engine.config import TrainConfig
from teamdetr.engine.ema import ModelEma
from teamdetr.engine.folder import read_history
from teamdetr.engine.health import LossMonitor, LossStats
from teamdetr.engine.interrupts import Interrupted
from teamdetr.engine.loading import batches
from teamdetr.engine.schedule import Schedule, ScheduleState
from teamdetr.engine.stepping import Stepper
from teamdetr.errors import TeamDetrError
from teamdetr.runtime.devices import Uploader
from tests.engine import toy

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_batches_are_pinned_and_a_step_never_waits_for_the_device(optimizer, precision):
    task = toy.Toy(toy.ToySettings(width=32))
    layers = nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Linear(32, 32), nn.Linear(32, 1), nn.Flatten(0)
    task.model = nn.Sequential(*layers).to(CUDA)  # the toy's own network branches on its input
    config = TrainConfig(epochs=4, batch_size=8, accumulation=2, optimizer=optimizer, precision=precision)
    with batches(task, Schedule(config, 40, 0, ScheduleState()), CUDA, 2) as stream:
        loaded = list(islice(stream, 16))
    assert all(x.is_pinned() for _, (_, x, _) in loaded)

    stepper, average, stream = Stepper(task, config, CUDA), ModelEma(task.model, 0.1), iter(loaded)
    monitor = LossMonitor([task.model], LossStats(), CUDA, chance_score=None)
    monitor.add(stepper.step(stream, 0.01))  # the first makes the optimiser's state
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(1, 8):
            monitor.add(stepper.step(stream, 0.01))
            average.update(step / 20)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    monitor.read()
    assert monitor.losses.finite + monitor.losses.skipped == 8 and monitor.losses.finite


def test_an_upload_does_not_overwrite_a_batch_that_is_still_in_use():
    upload, busy, sums = Uploader(CUDA), torch.ones(4096, 4096, device=CUDA), []
    for value in range(8):
        batch = upload(torch.full((2**20,), float(value)).pin_memory())
        busy @ busy
        sums.append(batch.mean())
    assert torch.stack(sums).tolist() == list(range(8))


@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device(tmp_path, first, second):
    common = "noisy=false", "train.precision=float32"
    toy.train(tmp_path / "cpu", *common)
    with pytest.raises(Interrupted):
        toy.train(
            tmp_path / "moved", *common, f"train.device={first}", "mishap.signal=SIGINT", "mishap.step=12"
        )
    toy.resume(tmp_path / "moved", f"train.device={second}")
    toy.assert_same(tmp_path / "moved", tmp_path / "cpu", tolerance=1e-3)


def test_running_out_of_the_devices_memory_gives_advice_and_no_fallback(tmp_path, monkeypatch, messages):
    monkeypatch.setattr(toy.Toy, "loss", lambda *_: torch.empty(2**42, device=CUDA))
    with pytest.raises(TeamDetrError, match=r"Out of memory.*train\.accumulation=2"):
        toy.train(tmp_path, "train.device=cuda")
    assert "Using the CPU" not in messages.text


def test_two_gpus_compute_what_one_does(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    common = "noisy=false", "train.precision=float32", "train.device=cuda"
    toy.train(tmp_path / "one", *common)
    toy.train(tmp_path / "two", *common, "train.processes=2")
    toy.assert_same(tmp_path / "two", tmp_path / "one", tolerance=1e-3)
    assert {line["counted"] for line in read_history(tmp_path / "two")} == {7}
