"""Turning any model that can be opened into a model folder."""

from dataclasses import replace
from pathlib import Path

from teamdetr import files
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.storage.importers.class_names import imported_info
from teamdetr.detection.storage.importers.opening import open_model
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.errors import InputError


def import_model(source: str, out: Path, class_file: Path | None = None) -> ModelInfo:
    """``class_file`` names the class slots, a line each; "-" marks an unused one."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out}: exists already. Choose a new or empty folder for --out.")
    module, info = open_model(source)
    if class_file is not None:
        named = imported_info(info.name, _read_classes(class_file, len(info.classes)))
        info = replace(info, classes=named.classes, category_ids=named.category_ids)
    save_model(out, module, info)
    return info


def _read_classes(path: Path, slots: int) -> list[str | None]:
    lines = [line.strip() for line in files.read_text(path).strip().splitlines()]
    names = [line for line in lines if line != "-"]
    if len(lines) != slots or "" in names or len(set(names)) != len(names):
        raise InputError(
            f"{path}: has {len(lines)} lines, and the model has {slots} class slots. Give each slot a line "
            "with a name of its own, or '-' if it is unused."
        )
    return [None if line == "-" else line for line in lines]
