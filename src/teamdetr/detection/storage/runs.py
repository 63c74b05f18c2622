"""Finding the run or the model folder that a path belongs to."""

import os
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.stored import CONFIG_FILE, WEIGHTS_FILE, find_model_folder
from teamdetr.yaml_files import read_yaml


def run_folder_of(model: Path) -> Path | None:
    """The run that a path names, as itself, or as a model or an export that lies in it."""
    path = Path(os.path.realpath(os.path.expanduser(model)))  # noqa: PTH111 (Path's raises on a wrong ~user)
    if not os.path.exists(path):  # noqa: PTH110 (this one never raises)
        return None
    folders = (path, *path.parents[: 2 if path.is_file() else 1])
    return next((folder for folder in folders if _is_run(folder)), None)


def _is_run(folder: Path) -> bool:
    """A project's own folder may have a config.yaml too, but no model or checkpoint beside it."""
    return (folder / "config.yaml").is_file() and any((folder / n).is_dir() for n in ("model", "checkpoint"))


def run_settings(run: Path) -> dict[str, Any]:
    """A run's config.yaml as it stands, of whichever version."""
    settings = read_yaml(run / "config.yaml")
    return settings if isinstance(settings, dict) else {}


def config_file_of(model: PathLike) -> Path:
    """The file in which a model's thresholds can be changed."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (as above)
    folder = find_model_folder(path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path)
    if folder is None or "threshold" not in files.read_json(folder / CONFIG_FILE):
        raise InputError(
            f"{model}: only a run or a model folder made by teamdetr can take a new threshold. "
            "An export gets one from 'teamdetr export --threshold'."
        )
    files.check_writable(folder / CONFIG_FILE)
    return folder / CONFIG_FILE
