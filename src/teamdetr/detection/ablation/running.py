"""Training and scoring every setting with every seed. Running it again does only what is missing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.ablation.roles import measure
from teamdetr.detection.ablation.settings import SETTINGS, Result, Setting
from teamdetr.detection.ablation.summary import write_summary
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.models.presets import PRESETS, preset
from teamdetr.detection.training.launch import start, with_absolute_paths
from teamdetr.detection.training.settings import DEFAULT_MODEL
from teamdetr.engine.folder import RunFolder, read_history
from teamdetr.errors import InputError
from teamdetr.settings import flatten, merge, to_dict
from teamdetr.stored import Format

_FORMAT = Format("an ablation", {})
_PLAN_FILE, _SCORES_FILE = "ablation.json", "scores.json"
_PAPER_EPOCHS = 12
_VARIED = {"no_team", "train.seed", *(key for setting in SETTINGS for key in setting.overrides)}


def run_ablation(
    overrides: Mapping[str, Any],
    seeds: int,
    out: Path,
    names: Sequence[str] = (),
    *,
    last_validation: bool = False,
) -> str:
    """``overrides`` are the settings that all runs share. Returns the table, which is in ``out`` too.

    ``names`` chooses among the five settings. A run's kept model is scored on the test split, if there is
    one. With ``last_validation`` its final validation counts instead, which needs no further pass.
    """
    common, settings = _checked(overrides), _chosen(names)
    split = "test" if not last_validation and read_dataset(common["data"]).splits.get("test") else "val"
    _claim(out, common)
    results: list[Result] = []
    table = ""
    for seed in range(seeds):  # seed by seed, so that an unfinished ablation compares like with like
        for setting in settings:
            folder = out / setting.name / f"seed-{seed}"
            if not (folder / _SCORES_FILE).exists():
                log.info(
                    f"Run {len(results) + 1} of {seeds * len(settings)}: {setting.description}, seed {seed}"
                )
                _train(merge(common, setting.overrides, {"train.seed": seed}), folder)
                device = common["train"].get("device", "auto")
                scores = (
                    read_history(folder)[-1]
                    if last_validation
                    else Detector.load(folder, device).evaluate(common["data"], split)
                )
                files.write_json(folder / _SCORES_FILE, scores)
            results.append(_result(setting, seed, folder, common.get("log_assignments", False)))
        table = write_summary(results, f"{common['model']}, {split} split", out)
    return table


def _chosen(names: Sequence[str]) -> list[Setting]:
    known = [setting.name for setting in SETTINGS]
    if unknown := [name for name in names if name.upper() not in known]:
        raise InputError(f"There is no setting '{unknown[0]}'. They are {', '.join(known)}.")
    return [setting for setting in SETTINGS if not names or setting.name in map(str.upper, names)]


def _result(setting: Setting, seed: int, folder: Path, has_assignments: bool) -> Result:
    scores, history = files.read_json(folder / _SCORES_FILE), read_history(folder)
    if not (isinstance(scores, dict) and "AP" in scores):
        raise InputError(f"{folder / _SCORES_FILE}: holds no scores. Delete it, and the run is scored again.")
    roles = None
    if has_assignments and len(history) > 1:
        roles = measure([load_file(folder / line["arrays"]) for line in history])
    return Result(setting, seed, scores, [(line["step"], line["AP"] or 0) for line in history], roles)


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
        files.write_json(file, _FORMAT.stamp({"settings": common}))
        return
    before, now = flatten(_FORMAT.read(files.read_json(file), file).get("settings", {})), flatten(common)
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
