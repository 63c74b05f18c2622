import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from teamdetr.engine.callbacks import Callback, as_callbacks
from teamdetr.engine.folder import read_history
from teamdetr.engine.interrupts import Interrupted
from teamdetr.engine.launch import run
from teamdetr.engine.loggers import TensorBoard, _shareable
from teamdetr.errors import InputError
from tests.engine import toy


def train(out, *callbacks, **overrides):
    return run(replace(toy.JOB, callbacks=as_callbacks(callbacks)), overrides, out=out)


class Recorder(Callback):
    def __init__(self):
        self.events = []

    def on_start(self, run, settings, step):
        self.events.append(("start", step, settings["train"]["epochs"]))

    def on_step(self, metrics):
        self.events.append(("step", metrics["step"]))

    def on_end(self, is_finished):
        self.events.append(("end", is_finished))


def test_callbacks_see_the_run_and_cannot_spoil_its_record(tmp_path):
    seen = []

    def meddle(metrics):
        seen.append(json.dumps(metrics))
        metrics.clear()
        return 17  # as file.write would

    train(tmp_path, recorder := Recorder(), meddle)
    assert recorder.events == [("start", 0, 4), ("step", 10), ("step", 20), ("end", True)]
    assert [json.loads(line) for line in seen] == read_history(tmp_path)


def test_a_callback_ends_the_run_with_its_best_model(tmp_path):
    finished = train(tmp_path, lambda metrics: metrics["step"] >= 10, scores=[0.9, 0.1, 1, 1])
    assert [line["step"] for line in read_history(tmp_path)] == [5, 10]
    assert finished.best["step"] == toy.resume(tmp_path).best["step"] == 5


def test_a_callback_that_fails_costs_no_training(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path / "broken", recorder := Recorder(), lambda metrics: 1 / 0)
    assert recorder.events[-1] == ("end", False)
    toy.resume(tmp_path / "broken")
    toy.train(tmp_path / "whole")
    toy.assert_same(tmp_path / "broken", tmp_path / "whole")


def test_what_is_no_callback_or_cannot_reach_other_processes_is_refused(tmp_path):
    for wrong in (print, [Recorder], ["text"]):
        with pytest.raises(InputError, match="callback"):
            as_callbacks(wrong)
    with pytest.raises(InputError, match="torchrun"):
        train(tmp_path, Recorder(), **{"train.processes": 2})


def test_a_failing_logger_costs_one_warning(tmp_path, monkeypatch, messages):
    pytest.importorskip("tensorboard")
    monkeypatch.setattr(TensorBoard, "write", lambda *_: 1 / 0)
    assert toy.train(tmp_path, "train.tensorboard=true").best["step"] == 20
    assert messages.text.count("did not take the run's figures") == 1


@pytest.mark.slow
def test_mlflow_keeps_one_record_of_a_run_that_was_resumed(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/store.db")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Interrupted):
        toy.train(tmp_path / "run", "train.mlflow=true", "mishap.signal=SIGINT", "mishap.step=12")
    toy.resume(tmp_path / "run")

    client = mlflow.MlflowClient()
    (record,) = client.search_runs([client.get_experiment_by_name("teamdetr").experiment_id])
    assert (record.info.run_name, record.info.status) == ("run", "FINISHED")
    assert record.data.params["train.lr"] == "0.02"
    logged = client.get_metric_history(record.info.run_id, "validation/error")
    assert [(m.step, m.value) for m in logged] == [
        (x["step"], x["error"]) for x in read_history(tmp_path / "run")
    ]


def test_a_service_is_told_no_path_of_this_computer(tmp_path):
    settings = {"data": str(tmp_path / "new"), "earlier_data": [str(tmp_path / "old")], "size": [96, 128]}
    assert _shareable(settings) == {"data": "new", "earlier_data": ["old"], "size": [96, 128]}


@pytest.mark.slow
def test_weights_and_biases_gets_the_figures_offline(tmp_path):
    pytest.importorskip("wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    command = [sys.executable, "-m", "tests.engine.toy", "--out", tmp_path / "run", "train.wandb=true"]
    subprocess.run(command, cwd=toy.ROOT, env=os.environ | offline, check=True)
    (journal,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    last = read_history(tmp_path / "run")[-1]
    assert (
        b"validation/error" in journal.read_bytes() and repr(last["error"]).encode() in journal.read_bytes()
    )
