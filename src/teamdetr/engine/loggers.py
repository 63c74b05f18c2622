"""Callbacks that copy a run's figures to TensorBoard, MLflow and Weights & Biases."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from teamdetr.console import log
from teamdetr.engine.callbacks import Callback, Metrics
from teamdetr.engine.config import TrainConfig
from teamdetr.extras import require
from teamdetr.files import read_text, write_text
from teamdetr.settings import flatten

_PROJECT = "teamdetr"  # unless the service's own environment variable names another


class Logger(Callback, ABC):
    """A service that fails during the run costs a warning, since metrics.jsonl has the same figures."""

    def __init__(self) -> None:
        self._has_failed = False

    @abstractmethod
    def write(self, numbers: dict[str, float], step: int) -> None: ...

    def on_step(self, metrics: Metrics) -> None:
        self._send("train", {"loss": metrics["loss"], "lr": metrics["lr"]}, metrics["step"])

    def on_validation(self, metrics: Metrics) -> None:
        self._send("validation", metrics, metrics["step"])

    def _send(self, section: str, values: Metrics, step: int) -> None:
        named = flatten(values, f"{section}/")
        try:
            self.write({name: value for name, value in named.items() if isinstance(value, int | float)}, step)
        except Exception as error:  # each service has errors of its own
            if not self._has_failed:
                log.warning(
                    f"{type(self).__name__} did not take the run's figures ({error}). The run goes on."
                )
            self._has_failed = True


class TensorBoard(Logger):
    def __init__(self) -> None:
        super().__init__()
        self._module = require("torch.utils.tensorboard", "tensorboard")

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        self._writer = self._module.SummaryWriter(str(run / "tensorboard"), purge_step=step + 1)

    def write(self, numbers: dict[str, float], step: int) -> None:
        for name, value in numbers.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def on_end(self, is_finished: bool) -> None:
        self._writer.close()


class MLflow(Logger):
    """To the store that MLFLOW_TRACKING_URI names. A resumed run continues its record there."""

    def __init__(self) -> None:
        super().__init__()
        self._mlflow = require("mlflow", "mlflow")

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        mlflow = self._mlflow
        self._client = mlflow.MlflowClient()
        name = mlflow.environment_variables.MLFLOW_EXPERIMENT_NAME.get() or _PROJECT
        known = self._client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self._client.create_experiment(name)
        file = run / ".mlflow-run"
        if file.exists() and self._client.search_runs([experiment], f"run_id = '{read_text(file)}'"):
            self._id = read_text(file)
            self._client.update_run(self._id, "RUNNING")
            return
        self._id = self._client.create_run(experiment, run_name=run.resolve().name).info.run_id
        write_text(file, self._id)
        params = [mlflow.entities.Param(key, str(value)) for key, value in _shareable(settings).items()]
        self._client.log_batch(self._id, params=params)

    def write(self, numbers: dict[str, float], step: int) -> None:
        now = self._mlflow.utils.time.get_current_time_millis()
        metric = self._mlflow.entities.Metric
        metrics = [metric(_mlflow_key(name), value, now, step) for name, value in numbers.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def on_end(self, is_finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if is_finished else "KILLED")


class WeightsAndBiases(Logger):
    """Its own variables, such as WANDB_PROJECT and WANDB_MODE, say where the figures go."""

    def __init__(self) -> None:
        super().__init__()
        self._wandb = require("wandb", "wandb")

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        file = run / ".wandb-run"
        self._run = self._wandb.init(
            project=self._wandb.env.get_project(_PROJECT),
            name=run.resolve().name,
            id=read_text(file) if file.exists() else None,
            resume="allow",
            dir=run,
            config=_shareable(settings),
        )
        write_text(file, self._run.id)
        self._run.define_metric("*", step_metric="step")  # its own steps may not go back, as resuming does

    def write(self, numbers: dict[str, float], step: int) -> None:
        self._run.log({**numbers, "step": step})

    def on_end(self, is_finished: bool) -> None:
        self._run.finish(exit_code=0 if is_finished else 1)


LOGGERS: dict[str, type[Logger]] = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WeightsAndBiases}


def chosen_loggers(config: TrainConfig) -> list[Logger]:
    """Those whose setting is on. One that is not installed is refused here, before any work."""
    return [logger() for setting, logger in LOGGERS.items() if getattr(config, setting)]


def _shareable(settings: dict[str, Any]) -> dict[str, Any]:
    """With dotted keys, and with a path's last part in place of the whole."""
    return {key: _without_folders(value) for key, value in flatten(settings).items()}


def _without_folders(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_without_folders, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _mlflow_key(name: str) -> str:
    """MLflow refuses most punctuation, and a key may hold the name of a class."""
    return "".join(letter if letter.isalnum() or letter in "_-./ " else "_" for letter in name)
