"""Training and scoring every variant with every seed. Running it again does only what is missing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.ablation import plan
from teamdetr.detection.ablation.roles import measure
from teamdetr.detection.ablation.summary import write_summary
from teamdetr.detection.ablation.variants import Result, Variant
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.models.presets import build_model
from teamdetr.detection.storage.model_folder import read_description
from teamdetr.detection.training.launch import start
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.folder import RunFolder, read_history
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.pretrained.weights import read_weights
from teamdetr.publishing import locked
from teamdetr.runtime.devices import choose_device
from teamdetr.settings import Overrides, collect, merge
from teamdetr.stored import CONFIG_FILE, WEIGHTS_FILE

_SCORES_FILE = "scores.json"


def ablate(
    data: PathLike,
    out: PathLike,
    *,
    variants: Sequence[Variant | str] = (),
    settings: str | Sequence[str] = (),
    seeds: int = 3,
    model: str | None = None,
    weights: PathLike | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    recipe: str | None = None,
    device: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    set: Sequence[str] | Mapping[str, Any] | None = None,
    last_validation: bool = False,
) -> str:
    """Train each variant with each seed, as ``teamdetr ablate`` does. Returns the table of their scores.

    Args:
        data: a labelled dataset. Runs are scored on its test split or, without one, on its validation images.
        out: a new folder, or that of an ablation to continue. It gets the runs, results.csv and plots.
        variants: each a ``Variant``, or text like "slow:train.lr=1e-3". An unchanged baseline is added.
        settings: which of the paper's S1 to S5 to run; by default all, unless there are variants.
        seeds: how many runs each gets. The other keywords are those of ``teamdetr.train``, for all runs.
        last_validation: score each run by its final validation, and not its kept model by a further pass.

    Example:
        >>> table = teamdetr.ablate("scenes", "ablation", variants=["slow:train.lr=1e-3"])  # doctest: +SKIP
    """
    if seeds < 1:
        raise InputError(f"seeds must be at least 1; got {seeds}.")
    flags = {
        "data": data,
        "model": model,
        "weights": weights,
        "recipe": recipe,
        "image_size": image_size,
        "train.epochs": epochs,
        "train.minutes": minutes,
        "train.batch_size": batch_size,
        "train.device": device,
    }
    chosen = plan.choose_variants(settings, variants)
    common = plan.common_settings(collect(DetectionSettings, config, set, flags), chosen)
    name = plan.check(common, chosen)
    split = "test" if not last_validation and read_dataset(common["data"]).splits.get("test") else "val"
    out = Path(out)
    if not (out / plan.PLAN_FILE).exists():
        files.new_folder(out, out)
    results: list[Result] = []
    with locked(out):
        plan.claim(out, common, chosen)
        for seed in range(seeds):  # seed by seed, so that an unfinished ablation compares like with like
            for variant in chosen:
                folder = out / variant.name / f"seed-{seed}"
                if not (folder / _SCORES_FILE).exists():
                    log.info(f"Run {len(results) + 1} of {seeds * len(chosen)}: {variant.label}, seed {seed}")
                    overrides = merge(common, plan.changes_of(variant), {"train": {"seed": seed}})
                    _train(variant, overrides, folder)
                    scores = (
                        read_history(folder)[-1]
                        if last_validation
                        else _score(variant, overrides, folder, split)
                    )
                    files.write_json(folder / _SCORES_FILE, scores)
                results.append(_result(variant, seed, folder, common.get("log_assignments", False)))
            table = write_summary(results, f"{name}, {split} split", out)
    return table


def _train(variant: Variant, overrides: Overrides, folder: Path) -> None:
    adapt = variant.adapt if variant.has_code else None
    if RunFolder(folder).holds_run():
        start({"train.device": overrides["train"].get("device")}, resume=folder, adapt=adapt)
    else:
        start({}, config=overrides, out=folder, adapt=adapt)


def _score(variant: Variant, overrides: Overrides, folder: Path, split: str) -> dict[str, Any]:
    device = overrides["train"].get("device") or "auto"
    if variant.model is None:
        return Detector.load(folder, device).evaluate(overrides["data"], split)
    config, info = read_description(folder / "model" / CONFIG_FILE)  # which knows nothing of the user's code
    module = variant.adapt(build_model(config))
    module.load_state_dict(read_weights(folder / "model" / WEIGHTS_FILE).tensors)
    predictor = ModelPredictor(module, info, choose_device(device))
    return Detector(predictor, folder).evaluate(overrides["data"], split)


def _result(variant: Variant, seed: int, folder: Path, has_assignments: bool) -> Result:
    scores = files.read_json(folder / _SCORES_FILE)
    if not (isinstance(scores, dict) and "AP" in scores):
        raise InputError(f"{folder / _SCORES_FILE}: holds no scores. Delete it, and the run is scored again.")
    history = read_history(folder)
    roles = None
    if has_assignments and len(history) > 1:
        roles = measure([load_file(folder / line["arrays"]) for line in history])
    return Result(variant, seed, scores, [(line["step"], line["AP"] or 0) for line in history], roles)
