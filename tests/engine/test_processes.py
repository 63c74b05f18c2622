"""Several gloo processes on loopback. Each is a fresh interpreter, so most of these are in the slow tier."""

import signal
from dataclasses import replace

import pytest

from teamdetr.engine.folder import RunFolder, read_history
from teamdetr.engine.launch import run
from teamdetr.errors import InputError, TeamDetrError
from tests.engine import toy

TWO = "train.processes=2"
# Uneven parts, a parameter that only some batches use, a thaw, and a bad step in one process.
EVENTFUL = "noisy=false", "train.batch_size=7", "mishap.nan_steps=[3]"


@pytest.mark.slow
def test_two_processes_compute_what_one_does_though_they_build_differently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two = toy.train(
        None, *EVENTFUL, TWO, "train.accumulation=2", "mishap.rank=1", "mishap.is_wider=true"
    ).folder
    toy.assert_same(two, toy.train(tmp_path / "one", *EVENTFUL).folder, tolerance=1e-5)
    assert {line["counted"] for line in read_history(two)} == {7}


def test_a_task_that_others_cannot_import_is_refused(tmp_path):
    with pytest.raises(InputError, match="top level of a module"):
        run(replace(toy.JOB, build=lambda setup: None), {"train.processes": 2}, out=tmp_path / "run")


@pytest.mark.slow
@toy.needs_posix_signals
def test_a_killed_worker_ends_the_job_and_it_resumes_exactly(tmp_path):
    with pytest.raises(TeamDetrError, match=r"(?s)Process 1 of 2 was killed by signal 9.*--resume"):
        toy.train(tmp_path / "killed", TWO, "mishap.signal=SIGKILL", "mishap.rank=1", "mishap.step=12")
    toy.resume(tmp_path / "killed")
    toy.assert_same(tmp_path / "killed", toy.train(tmp_path / "unbroken", TWO).folder)


@pytest.mark.slow
def test_bad_input_in_one_process_is_one_message_and_leaves_nothing(tmp_path, capfd):
    with pytest.raises(InputError, match=r"^data\.txt: is empty\.$"):
        toy.train(tmp_path / "run", TWO, "mishap.refusing_rank=1")
    assert "Traceback" not in capfd.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.slow
@toy.needs_posix_signals
def test_a_signal_to_the_caller_saves_and_fewer_processes_can_continue(tmp_path):
    common = "noisy=false", "train.epochs=12", "step_seconds=0.05"
    mishap = "mishap.signal=SIGTERM", "mishap.target=parent", "mishap.step=3"
    ended = toy.command("--out", tmp_path / "stopped", TWO, *common, *mishap)
    assert ended.returncode == 143 and ended.stderr.count("teamdetr toy --resume") == 1
    toy.resume(tmp_path / "stopped", "train.processes=1")
    toy.assert_same(tmp_path / "stopped", toy.train(tmp_path / "one", *common).folder, tolerance=1e-4)


@pytest.mark.slow
@toy.needs_posix_signals
def test_workers_end_with_a_caller_that_is_killed(tmp_path):
    mishap = "mishap.signal=SIGKILL", "mishap.target=parent", "mishap.step=3"
    # This returns once nobody holds the output's pipe open. The run itself would go on for hours.
    assert toy.command("--out", tmp_path, TWO, "train.epochs=1e6", *mishap).returncode == -signal.SIGKILL
    with RunFolder(tmp_path).locked():
        assert not read_history(tmp_path)
