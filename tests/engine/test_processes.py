"""Several gloo processes on loopback. Each is a fresh interpreter, so most of these are in the slow tier."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from teamdetr.engine.folder import RunFolder, read_history
from teamdetr.engine.launch import run
from teamdetr.errors import InputError, TeamDetrError
from tests.engine import toy

TWO = "train.processes=2"
# Uneven parts, a parameter that only some batches use, a thaw, and a bad step in one process.
EVENTFUL = "noisy=false", "train.batch_size=7", "mishap.nan_steps=[3]"


def test_two_processes_compute_what_one_does_from_a_script_with_no_main_guard(tmp_path):
    settings = (*EVENTFUL, TWO, "train.accumulation=2", "mishap.rank=1")
    (script := tmp_path / "script.py").write_text(
        f"import sys\nsys.path.insert(0, {str(toy.ROOT)!r})\nfrom tests.engine import toy\n"
        f"print('started')\nprint(toy.train(None, *{settings!r}).folder)\n"
    )
    ended = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert ended.returncode == 0, ended.stderr
    started, folder = ended.stdout.split()
    assert started == "started" and ended.stderr.count("100%") == 1 and "rank" not in ended.stderr
    toy.assert_same(tmp_path / folder, toy.train(tmp_path / "one", *EVENTFUL).folder, tolerance=1e-5)
    assert {line["counted"] for line in read_history(tmp_path / folder)} == {7}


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
def test_minutes_stop_all_processes_on_the_same_step(tmp_path):
    # A process that took one step more than the other would wait for it in vain, and the run would fail.
    toy.train(tmp_path, TWO, "train.minutes=0.4", "step_seconds=0.02")
    last = read_history(tmp_path)[-1]
    assert last["progress"] == 1 and last["counted"] == 7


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


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_torchrun_on_two_nodes_that_share_no_folder_stops_and_resumes(tmp_path):
    def on_two_nodes(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
        environment = os.environ | {"PYTHONPATH": str(toy.ROOT), "GLOO_SOCKET_IFNAME": "lo"}
        nodes = []
        for node in "01":
            (tmp_path / node).mkdir(exist_ok=True)
            command = [*launch, f"--master-port={port}", f"--node-rank={node}", "-m", "tests.engine.toy"]
            nodes.append(subprocess.Popen([*command, *arguments], cwd=tmp_path / node, env=environment))
        try:
            return [node.wait(300) for node in nodes]
        finally:
            for node in nodes:
                node.terminate()

    assert all(
        on_two_nodes("--out", "run", *EVENTFUL, "mishap.signal=SIGTERM", "mishap.step=13", "mishap.rank=1")
    )
    assert on_two_nodes("--resume", "run") == [0, 0]
    toy.assert_same(tmp_path / "0/run", toy.train(tmp_path / "one", *EVENTFUL).folder, tolerance=1e-5)
    assert not list((tmp_path / "1").iterdir())
