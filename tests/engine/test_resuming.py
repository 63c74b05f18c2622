import errno
import io
import os
import shutil
import signal
import zlib
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from teamdetr.engine.checkpoints import load_checkpoint
from teamdetr.engine.folder import read_history
from teamdetr.engine.interrupts import Interrupted, StopRequest, Terminated
from teamdetr.errors import InputError, TeamDetrError
from tests.engine import toy


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return toy.train(tmp_path_factory.mktemp("unbroken")).folder


def stop_at(step, folder, *settings, name="SIGINT", **keywords):
    with pytest.raises(Interrupted) as stopped:
        toy.train(folder, f"mishap.signal={name}", f"mishap.step={step}", *settings, **keywords)
    return stopped.value


def latest_checkpoint(folder):
    return max(folder.glob("checkpoint/*.pt"))


# Before the thaw, with a validation due, just after the thaw, and with only the last validation left.
@pytest.mark.parametrize(("step", "name"), [(2, "SIGINT"), (9, "SIGTERM"), (10, "SIGINT"), (19, "SIGTERM")])
def test_a_signal_saves_and_the_run_resumes_exactly(tmp_path, unbroken, step, name):
    stopped = stop_at(step, folder := tmp_path / "my run", name=name)
    assert stopped.exit_status == 128 + getattr(signal, name)
    assert f"Stopped at step {step + 1}" in str(stopped)
    assert str(stopped).replace('"', "'").endswith(f"teamdetr toy --resume '{folder}'")
    toy.resume(folder.rename(tmp_path / "moved"))
    toy.assert_same(tmp_path / "moved", unbroken)


def test_only_a_second_ctrl_c_a_moment_later_stops_at_once():
    request = StopRequest()
    with request.listening():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        request._asked_at -= 2
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_run_resumes_exactly_from_the_state_of_its_folder_at_any_moment(tmp_path, monkeypatch):
    """The folder is copied before each rename and removal: what a kill at that moment would leave."""
    live, copies = tmp_path / "live", []

    def copying(change):
        def copy_then_change(*arguments, **keywords):
            copies.append(tmp_path / str(len(copies)))
            shutil.copytree(live, copies[-1], ignore=shutil.ignore_patterns(".lock"))
            return change(*arguments, **keywords)

        return copy_then_change

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        toy.train(live, "train.epochs=3", "scores=[1, 3, 2]")
    assert len(copies) > 30
    for copy in copies[1:]:  # in the first, the run has not yet noted what it was asked to do
        if (copy / "model").exists():
            assert load_file(copy / "model/model.safetensors") and (copy / "model/config.json").read_text()
        toy.resume(copy)
        toy.assert_same(copy, live)
        assert toy.contents(copy / "model") == toy.contents(live / "model")
        assert toy.contents(copy / "arrays") == toy.contents(live / "arrays")
        assert {path.name for path in copy.iterdir()} == {path.name for path in live.iterdir()}


@toy.needs_posix_signals
def test_kill_9_within_a_long_epoch_resumes_exactly_from_a_timed_checkpoint(tmp_path):
    settings = "samples=1600", "train.epochs=1", "train.checkpoint_minutes=1e-9", "train.optimizer=muon"
    killed = toy.command("--out", tmp_path / "killed", *settings, "mishap.signal=SIGKILL", "mishap.step=150")
    assert killed.returncode == -signal.SIGKILL
    assert 0 < load_checkpoint(tmp_path / "killed/checkpoint")["position"]["step"] <= 150
    toy.resume(tmp_path / "killed")
    toy.assert_same(tmp_path / "killed", toy.train(tmp_path / "unbroken", *settings).folder)


def test_a_minutes_run_continues_with_its_remaining_time(tmp_path):
    stop_at(39, tmp_path, "train.minutes=2", clock=(first := toy.StepClock()))
    toy.resume(tmp_path, clock=(second := toy.StepClock(10)))  # starting again counts too
    assert first.seconds() == 40 and 77 <= second.seconds() <= 80
    last = read_history(tmp_path)[-1]
    assert last["progress"] == 1 and last["seconds"] == 40 + second.seconds() and last["lr"] < 0.001


def test_too_few_minutes_still_give_a_model_and_a_warning(tmp_path, messages):
    assert toy.train(tmp_path, "train.minutes=0.1", clock=toy.StepClock(30)).best["step"] == 1
    assert "took 0:31, not 0:06" in messages.text


def test_resuming_a_finished_run_changes_nothing(unbroken, messages):
    before = toy.contents(unbroken)
    assert toy.resume(unbroken).best == max(read_history(unbroken), key=lambda line: line["score"])
    assert toy.contents(unbroken) == before and "finished already" in messages.text


@pytest.mark.parametrize("change", ["train.epochs=9", "train.minutes=1", "train.seed=1", "width=7"])
def test_what_defines_a_run_cannot_change(unbroken, change):
    with pytest.raises(InputError, match=f"{change.partition('=')[0]} cannot change"):
        toy.resume(unbroken, change)


def test_rate_and_batch_size_can_change(tmp_path):
    stop_at(4, tmp_path)
    toy.resume(tmp_path, "train.epochs=4", "train.lr=0.01", "train.batch_size=4")
    lines = read_history(tmp_path)
    assert ([line["step"] for line in lines], lines[1]["lr"]) == ([5, 15, 25, 35], 0.01)
    assert "lr: 0.01\n" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("samples: 40", "samples: 41", "began with 40 training samples"), ("width: 6", "width: 7", "no longer")],
)
def test_other_data_or_another_model_is_refused(tmp_path, old, new, message):
    stop_at(4, tmp_path)
    (tmp_path / "config.yaml").write_text((tmp_path / "config.yaml").read_text().replace(old, new))
    before = toy.contents(tmp_path)
    with pytest.raises(InputError, match=message):
        toy.resume(tmp_path)
    assert toy.contents(tmp_path) == before


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:999] + b"?" + data[1000:]])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, unbroken, messages, damage):
    stop_at(12, tmp_path)
    (path := latest_checkpoint(tmp_path)).write_bytes(damage(path.read_bytes()))
    toy.resume(tmp_path)
    assert f"{path} is damaged" in messages.text and "Resuming at step 10" in messages.text
    toy.assert_same(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda path: path.write_bytes(b""), "no intact one"), (Path.unlink, "no checkpoint")],
)
def test_with_no_intact_checkpoint_nothing_is_touched(tmp_path, spoil, message):
    stop_at(12, tmp_path)
    for path in tmp_path.glob("checkpoint/*"):
        spoil(path)
    before = toy.contents(tmp_path)
    with pytest.raises(InputError, match=message):
        toy.resume(tmp_path)
    assert toy.contents(tmp_path) == before


@pytest.mark.parametrize(
    ("content", "message"),
    [({"format_version": 99}, "format version 99"), ({"code": shutil.which}, "only tensors and values")],
)
def test_a_foreign_checkpoint_is_refused(tmp_path, content, message):
    torch.save(content, buffer := io.BytesIO())
    (tmp_path / f"000001-{zlib.crc32(buffer.getvalue()):08x}.pt").write_bytes(buffer.getvalue())
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("room", range(1, 12))
def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path, monkeypatch, unbroken, room):
    stop_at(2, tmp_path)
    writes = iter(range(room))

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TeamDetrError, match=r"(?s)No space left.*--resume"):
        patch.setattr(os, "fsync", fsync)
        toy.resume(tmp_path)
    toy.resume(tmp_path)
    toy.assert_same(tmp_path, unbroken)


def test_a_run_of_format_1_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "fixtures" / "run-v1", tmp_path, dirs_exist_ok=True)
    toy.resume(tmp_path)
    lines = read_history(tmp_path)
    assert [line["step"] for line in lines] == [5, 10, 15, 20]
    assert lines[-1]["loss"] < lines[0]["loss"] / 2


def test_a_run_that_is_terminated_while_it_reads_its_data_can_be_resumed(tmp_path, monkeypatch):
    def terminate(*_):
        raise Terminated

    with monkeypatch.context() as patch, pytest.raises(Terminated):
        patch.setattr(toy, "Toy", terminate)
        toy.train(tmp_path / "run", "train.epochs=2")
    assert toy.resume(tmp_path / "run").best["step"] == 10
