"""An ablation's variants and their settings: checked before any run starts, and recorded for resuming."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.detection.ablation.variants import PAPER_SETTINGS, Variant, parse_variant
from teamdetr.detection.models.presets import PRESETS
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.training.launch import with_absolute_paths
from teamdetr.detection.training.planning import Parent, choose_model
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.errors import InputError
from teamdetr.settings import Overrides, build, collect, flatten, merge, to_dict
from teamdetr.stored import Format

PLAN_FILE = "ablation.json"
_FORMAT = Format("an ablation", {}, [lambda fields: fields | {"variants": {}}])
_DEFAULT_MODEL = "team-nano"  # on every device, so that an ablation means the same everywhere
_PAPER_EPOCHS = 12
_SHARED = ("data", "train.seed")  # by the runs of a pair


def choose_variants(settings: str | Sequence[str], variants: Sequence[Variant | str]) -> list[Variant]:
    """The first is the baseline, with which the others are compared."""
    names = settings.replace(",", " ").split() if isinstance(settings, str) else settings
    known = [setting.name for setting in PAPER_SETTINGS]
    if unknown := [name for name in names if name.upper() not in known]:
        raise InputError(f"There is no setting '{unknown[0]}'. They are {', '.join(known)}.")
    listed = [variants] if isinstance(variants, str | Variant) else variants
    own = [parse_variant(variant) if isinstance(variant, str) else variant for variant in listed]
    if names or not own:
        chosen = [one for one in PAPER_SETTINGS if not names or one.name in map(str.upper, names)] + own
    else:
        chosen = sorted(own, key=lambda variant: not _is_baseline(variant))
        chosen = chosen if _is_baseline(chosen[0]) else [Variant("baseline"), *chosen]
    folders = [variant.name.casefold() for variant in chosen]
    if repeated := [variant.name for variant in chosen if folders.count(variant.name.casefold()) > 1]:
        raise InputError(f"Two variants are called '{repeated[0]}'. Give each its own name.")
    return chosen


def _is_baseline(variant: Variant) -> bool:
    return variant.name.lower() == "baseline" or not (variant.set or variant.has_code)


def common_settings(overrides: Mapping[str, Any], variants: Sequence[Variant]) -> Overrides:
    """What the user gave for all runs, with an ablation's defaults."""
    common = merge({"report": False, "train": {}}, to_dict(with_absolute_paths(overrides)))
    has_paper_settings = any(variant in PAPER_SETTINGS for variant in variants)
    varied = {"train.seed", *(key for setting in PAPER_SETTINGS if has_paper_settings for key in setting.set)}
    given = {key.replace("architecture.team.", "team.") for key in flatten(common)}
    if clashes := sorted(given & varied):
        raise InputError(f"{clashes[0]} is one of the settings that this ablation varies. Leave it out.")
    if not common.get("weights"):
        common.setdefault("model", _DEFAULT_MODEL)
    if has_paper_settings and f"team-{common.get('model')}" in PRESETS:
        common["model"] = f"team-{common['model']}"
    if common["train"].get("minutes") is None and common["train"].get("epochs") is None:
        common["train"]["epochs"] = _PAPER_EPOCHS  # equal steps, which a clock would not give
    return common


def changes_of(variant: Variant) -> Overrides:
    changes = to_dict(with_absolute_paths(collect(DetectionSettings, assignments=variant.set)))
    if shared := [key for key in _SHARED if key in flatten(changes)]:
        raise InputError(f"{shared[0]} is the same for all variants, so that their runs form pairs.")
    return changes


def check(common: Overrides, variants: Sequence[Variant]) -> str:
    """Refuse now what a later run would refuse, hours in. Returns the name of the common model."""
    parents: dict[str | None, Parent | None] = {None: None}

    def choose(*layers: Overrides) -> Any:
        asked = build(DetectionSettings, common, *layers)
        if asked.weights not in parents:
            parents[asked.weights] = Parent(*open_model(asked.weights), name="")
        return choose_model(asked, parents[asked.weights])

    choice = choose()
    if not choice.base.team.enabled and any(variant in PAPER_SETTINGS for variant in variants):
        with_teams = ", ".join(name for name, config in PRESETS.items() if config.team.enabled)
        raise InputError(f"{choice.name} has no teams. Choose one of {with_teams} with --model.")
    for variant in variants:
        try:
            choose(changes_of(variant))
        except InputError as error:
            raise InputError(f"The variant {variant.name}: {error}") from error
    return choice.name


def claim(out: Path, common: Overrides, variants: Sequence[Variant]) -> None:
    """Record a new ablation in ``out``, or check that the runs which are there had these settings."""
    file = out / PLAN_FILE
    stored = _FORMAT.read(files.read_json(file), file) if file.exists() else {"variants": {}}
    begun = {config.parts[-3].casefold() for config in out.glob("*/seed-*/config.yaml")}
    if begun:
        _compare(out, "an ablation", stored.get("settings", {}), common)
    recorded = {name: own for name, own in stored["variants"].items() if name in begun}
    for variant in variants:
        code = {f"own {part}": True for part in ("model", "loss") if getattr(variant, part)}
        own = changes_of(variant) | code
        _compare(out, f"a variant {variant.name}", recorded.setdefault(variant.name.casefold(), own), own)
    files.write_json(file, _FORMAT.stamp({"settings": common, "variants": recorded}))


def _compare(out: Path, what: str, stored: Overrides, given: Overrides) -> None:
    before = flatten(stored)
    now = flatten(given)
    for key in sorted((before.keys() | now.keys()) - {"train.device"}):
        if before.get(key) != now.get(key):
            raise InputError(
                f"{out}: holds {what} whose {key} is {before.get(key)}, not {now.get(key)}. "
                "Repeat its command to continue it, or choose another --out."
            )
