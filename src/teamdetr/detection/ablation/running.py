"""Training and scoring every setting with every seed. Running it again does only what is missing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.ablation.settings import SETTINGS, Result
from teamdetr.detection.ablation.summary import write_summary
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.models.presets import PRESETS, preset
from teamdetr.detection.training.launch import start, with_absolute_paths
from teamdetr.detection.training.settings import DEFAULT_MODEL
from teamdetr.engine.folder import RunFolder
from teamdetr.errors import InputError
from teamdetr.settings import flatten, merge, to_dict

FORMAT_VERSION = 1
_PLAN_FILE, _SCORES_FILE = "ablation.json", "scores.json"
_PAPER_EPOCHS = 12
_VARIED = {"no_team", "train.seed", *(key for setting in SETTINGS for key in setting.overrides)}


def run_ablation(overrides: Mapping[str, Any], seeds: int, out: Path) -> str:
    """``overrides`` are the settings that all runs share. Returns the table, which is in ``out`` too."""
    common = _checked(overrides)
    split = "test" if read_dataset(common["data"]).splits.get("test") else "val"
    _claim(out, common)
    results: list[Result] = []
    table = ""
    for seed in range(seeds):  # seed by seed, so that an unfinished ablation compares like with like
        for setting in SETTINGS:
            folder = out / setting.name / f"seed-{seed}"
            if not (folder / _SCORES_FILE).exists():
                log.info(
                    f"Run {len(results) + 1} of {seeds * len(SETTINGS)}: {setting.description}, seed {seed}"
                )
                _train(merge(common, setting.overrides, {"train.seed": seed}), folder)
                detector = Detector.load(folder, common["train"].get("device", "auto"))
                files.write_json(folder / _SCORES_FILE, detector.evaluate(common["data"], split))
            results.append(Result(setting, seed, files.read_json(folder / _SCORES_FILE)))
        table = write_summary(results, f"{common['model']}, {split} split", out)
    return table


def _checked(overrides: Mapping[str, Any]) -> dict[str, Any]:
    common = merge(
        {"model": DEFAULT_MODEL, "report": False, "train": {}}, to_dict(with_absolute_paths(overrides))
    )
    given = {key.replace("architecture.team.", "team.") for key in flatten(common)}
    if clashes := sorted(given & _VARIED):
        raise InputError(f"{clashes[0]} is one of the settings that an ablation varies. Leave it out.")
    if f"team-{common['model']}" in PRESETS:
        common["model"] = f"team-{common['model']}"
    if not preset(common["model"]).team.enabled:
        with_teams = ", ".join(name for name, config in PRESETS.items() if config.team.enabled)
        raise InputError(f"{common['model']} has no teams. Choose one of {with_teams}.")
    if common["train"].get("minutes") is None and common["train"].get("epochs") is None:
        common["train"]["epochs"] = _PAPER_EPOCHS  # equal steps, which a clock would not give
    return common


def _claim(out: Path, common: dict[str, Any]) -> None:
    """Start an ablation in ``out``, or check that the one in it has these settings."""
    file = out / _PLAN_FILE
    if not (file.exists() and any(out.glob("*/seed-*/config.yaml"))):
        if not file.exists():
            files.new_folder(out, out)
        files.write_json(file, {"format_version": FORMAT_VERSION, "settings": common})
        return
    plan = files.read_json(file)
    if not (isinstance(plan, dict) and plan.get("format_version") == FORMAT_VERSION and "settings" in plan):
        raise InputError(f"{file}: is damaged, or from a newer teamdetr.")
    before, now = flatten(plan["settings"]), flatten(common)
    for key in sorted((before.keys() | now.keys()) - {"train.device"}):
        if before.get(key) != now.get(key):
            raise InputError(
                f"{out}: holds an ablation whose {key} is {before.get(key)}, not {now.get(key)}. "
                "Repeat its command to continue it, or choose another --out."
            )


def _train(overrides: dict[str, Any], folder: Path) -> None:
    if RunFolder(folder).holds_run():
        start({"train.device": overrides["train"].get("device")}, resume=folder)
    else:
        start({}, config=overrides, out=folder)
