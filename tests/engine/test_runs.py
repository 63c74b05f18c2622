"""Whole runs of the toy task, in one process."""

import json
import logging
import signal
import threading
from functools import partial
from pathlib import Path

import pytest
import torch
from rich.console import Console
from safetensors.torch import load_file

from teamdetr.engine import display, health
from teamdetr.engine.folder import RunFolder, read_history
from teamdetr.engine.launch import run
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.settings import collect
from teamdetr.yaml_files import read_yaml
from tests.engine import toy


def test_a_run_learns_and_its_model_reproduces_the_logged_score(tmp_path):
    done = toy.train(tmp_path, "train.epochs=30")
    lines = read_history(tmp_path)
    assert done.best == max(lines, key=lambda line: line["score"])
    assert len(lines) == 8 and (lines[-1]["step"], lines[-1]["epoch"]) == (150, 30)
    assert lines[-1]["loss"] < lines[0]["loss"] / 3 and 0 < lines[-1]["losses"]["l1"] < 1

    task = toy.Toy(toy.ToySettings(width=6))
    task.model.load_state_dict(load_file(done.model / "model.safetensors"))
    assert task.validate(task.model.eval(), 1.0).score == done.best["score"]


def test_the_best_model_is_saved_before_the_hook_changes_both_models(tmp_path):
    done = toy.train(tmp_path, "scores=[1, 5, 5, 2]")
    assert done.best["step"] == 15  # of equals, the later
    assert load_file(done.model / "model.safetensors")["offset"].item() == pytest.approx(0.002)
    kept = [load_file(tmp_path / line["arrays"])["offset"].item() for line in read_history(tmp_path)]
    assert kept == pytest.approx([0, 0.001, 0.002, 0.003])
    last = toy.outcome(tmp_path)
    assert last["model"]["offset"].item() == last["average"]["offset"].item() == pytest.approx(0.004)


def test_a_frozen_part_trains_only_after_its_thaw(tmp_path):
    torch.manual_seed(0)
    initial = toy.Network(6, noisy=True).stem.weight
    for thaw in (0.5, 2):
        toy.train(folder := tmp_path / str(thaw), f"thaw={thaw}")
        for weights in ("model", "average"):
            assert torch.equal(toy.outcome(folder)[weights]["stem.weight"], initial) == (thaw > 1)


@pytest.mark.parametrize(
    "setting", ["train.accumulation=3", "train.loader_threads=0", "train.loader_threads=3"]
)
def test_how_the_work_is_divided_changes_nothing(tmp_path, setting):
    threads = torch.get_num_threads()
    toy.train(tmp_path / "plain", "noisy=false")
    toy.train(tmp_path / "divided", "noisy=false", setting)
    toy.assert_same(tmp_path / "divided", tmp_path / "plain", tolerance=1e-5)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("loader")]
    assert torch.get_num_threads() == threads


def test_config_yaml_holds_derived_settings_and_repeats_the_run(tmp_path):
    toy.train(tmp_path / "a", "train.seed=3")
    assert read_yaml(tmp_path / "a/config.yaml")["width"] == 6
    run(toy.JOB, collect(toy.ToySettings, tmp_path / "a/config.yaml"), out=tmp_path / "b")
    toy.assert_same(tmp_path / "b", tmp_path / "a")
    assert (
        toy.train(tmp_path / "c", "train.seed=4").best["score"] != read_history(tmp_path / "a")[-1]["score"]
    )


def test_unnamed_runs_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {toy.train(None, "train.epochs=1").folder for _ in range(3)}
    assert len(folders) == 3 and folders == set(Path("runs").iterdir())


def test_a_run_is_never_overwritten_or_shared(tmp_path):
    toy.train(tmp_path)
    before = toy.contents(tmp_path)
    with pytest.raises(InputError, match=r"holds a run already.*teamdetr toy --resume"):
        toy.train(tmp_path)
    with RunFolder(tmp_path).locked():
        for start in (toy.train, toy.resume):
            with pytest.raises(InputError, match="another run is writing"):
                start(tmp_path)
    assert toy.contents(tmp_path) == before


@pytest.mark.parametrize(
    "mistake", ["mishap.refusing_rank=0", "train.accumulation=9", "train.device=cuda:99"]
)
def test_bad_input_leaves_nothing_behind(tmp_path, mistake):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path / "new" / "run", tmp_path):
        with pytest.raises(InputError):
            toy.train(out, mistake)
        assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("out", ["file", "file/below", "x" * 300], ids=["file", "below", "long"])
def test_an_impossible_folder_is_refused(tmp_path, out):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="cannot be written"):
        toy.train(tmp_path / out)
    with pytest.raises(InputError, match="no run to resume"):
        toy.resume(tmp_path / out)


def test_early_stopping(tmp_path, messages):
    done = toy.train(tmp_path, "train.epochs=8", "train.patience=2", "scores=[1, 0, 2, 1, 1, 9, 9, 9]")
    assert (done.best["score"], len(read_history(tmp_path))) == (2, 5)
    assert "Stopping early" in messages.text


@pytest.mark.parametrize("steps_per_reading", [1, 10])  # as on a CPU, and as on a GPU
def test_non_finite_steps_are_skipped_and_counted(tmp_path, monkeypatch, messages, steps_per_reading):
    monkeypatch.setattr(health, "steps_per_reading", lambda device: steps_per_reading)
    toy.train(tmp_path, "mishap.nan_steps=[0, 5, 6, 7, 8, 9, 17]")
    assert [line["skipped_steps"] for line in read_history(tmp_path)] == [1, 6, 6, 7]
    assert [line["loss"] is None for line in read_history(tmp_path)] == [False, True, False, False]
    found = toy.outcome(tmp_path)
    assert all(tensor.isfinite().all() for name in ("model", "average") for tensor in found[name].values())
    assert messages.text.count("not finite") == 1


def test_a_streak_of_non_finite_steps_stops_the_run_with_advice(tmp_path):
    with pytest.raises(TeamDetrError, match=r"(?s)20 steps in a row.*--set train.lr=0.0067.*--resume"):
        toy.train(tmp_path, "train.epochs=100", f"mishap.nan_steps={list(range(70, 99))}")
    assert read_history(tmp_path)[-1]["step"] == 63


def test_an_infinite_loss_is_skipped_though_its_gradient_is_finite(tmp_path, monkeypatch):
    monkeypatch.setattr(
        toy.Toy, "loss", lambda task, model, batch: {"loss": model(batch[1]).sum() + torch.inf}
    )
    assert toy.train(tmp_path, "train.epochs=1").best["skipped_steps"] == 5


def test_metrics_stay_valid_json_when_a_score_is_not_a_number(tmp_path, monkeypatch):
    monkeypatch.setattr(
        toy.Toy, "validate", lambda *_: toy.Validation(score=torch.nan, metrics={}, summary="")
    )
    assert (toy.train(tmp_path, "train.epochs=1").model / "model.safetensors").exists()
    assert json.loads((tmp_path / "metrics.jsonl").read_text(), parse_constant=pytest.fail)["score"] is None


@pytest.mark.parametrize(("lr", "warnings"), [(1e-9, 1), (0.02, 0)])
def test_a_run_that_is_not_learning_says_so_early(tmp_path, messages, lr, warnings):
    toy.train(tmp_path, "train.epochs=200", "samples=8", "noisy=false", f"train.lr={lr}")
    assert messages.text.count("not learning") == messages.text.count("in 50 steps") == warnings


@pytest.mark.parametrize(("lr", "score", "warnings"), [(1e-9, 0.3, 0), (0.02, 0.001, 1)])
def test_where_a_task_knows_the_score_of_chance_that_decides(
    tmp_path, monkeypatch, messages, lr, score, warnings
):
    monkeypatch.setattr(toy.Toy, "chance_score", 0.01)
    toy.train(tmp_path, "train.epochs=200", "samples=8", f"train.lr={lr}", f"scores={[score] * 8}")
    assert messages.text.count("not learning") == messages.text.count("after 50 steps it scores") == warnings


def test_a_compiler_that_fails_gives_advice_that_works(tmp_path, monkeypatch):
    def backend(graph, inputs):
        raise OSError("no C++ compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    with pytest.raises(TeamDetrError, match=r"(?s)torch.compile failed.*train.compile=false.*--resume"):
        toy.train(tmp_path, "train.compile=true")
    assert toy.resume(tmp_path, "train.compile=false").best["step"] > 0


def test_an_error_in_loading_a_batch_reaches_the_caller(tmp_path, monkeypatch):
    def batch(task, request):
        raise InputError("photo.jpg: has gone.")

    monkeypatch.setattr(toy.Toy, "batch", batch)
    with pytest.raises(InputError, match=r"photo\.jpg"):
        toy.train(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_tensorboard_gets_the_metrics(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    toy.train(tmp_path, "train.tensorboard=true")
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    lines = read_history(tmp_path)
    assert [event.step for event in logged.Scalars("validation/error")] == [line["step"] for line in lines]
    assert logged.Scalars("validation/error")[-1].value == pytest.approx(lines[-1]["error"])
    assert [event.step for event in logged.Scalars("train/loss")] == [10, 20]


@pytest.mark.parametrize(("level", "is_shown"), [(logging.INFO, True), (logging.ERROR, False)])
def test_a_terminal_gets_a_bar_with_the_time_left(tmp_path, monkeypatch, capsys, caplog, level, is_shown):
    terminal = Console(stderr=True, force_terminal=True, force_interactive=True, width=100, _environ={})
    monkeypatch.setattr(display, "stderr_console", lambda: terminal)
    caplog.set_level(level, "teamdetr")
    toy.train(tmp_path, clock=toy.StepClock())
    shown = capsys.readouterr()
    assert ("step 7  loss" in shown.err and "left" in shown.err) == is_shown
    assert shown.out == "" and bool(shown.err) == is_shown


def test_a_log_gets_a_line_now_and_then(tmp_path, messages):
    toy.train(tmp_path, "train.epochs=20", "train.validations=1", clock=toy.StepClock())
    assert 3 <= messages.text.count(" left") <= 6


def test_a_run_works_off_the_main_thread_and_leaves_signal_handlers_alone(tmp_path):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    thread = threading.Thread(target=toy.train, args=(tmp_path / "thread",))
    thread.start()
    thread.join()
    with torch.no_grad():
        toy.train(tmp_path / "main")
    toy.assert_same(tmp_path / "thread", tmp_path / "main")
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


@pytest.mark.parametrize(
    ("chance", "score", "is_useless"), [(None, 0, True), (0.01, 0.004, True), (0.01, 0.3, False)]
)
def test_a_model_that_learned_nothing_is_not_called_best(
    tmp_path, monkeypatch, messages, chance, score, is_useless
):
    monkeypatch.setattr(toy.Toy, "chance_score", chance)
    toy.train(tmp_path, f"scores={[score] * 4}")
    assert ("(best)" not in messages.text) == is_useless
    assert messages.text.count("no better than chance. Check the labels") == is_useless
