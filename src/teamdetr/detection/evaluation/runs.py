"""What ``teamdetr runs`` lists. It reads only a run's small files, and needs no PyTorch."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path, PureWindowsPath
from typing import Any

from teamdetr import files
from teamdetr.console import log, one_line, some_of
from teamdetr.detection.core.model_format import MAX_BYTES
from teamdetr.detection.storage.runs import run_settings
from teamdetr.engine.folder import read_history
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.settings import flatten
from teamdetr.stored import CONFIG_FILE

_DEEPEST = 4  # folders; an ablation keeps its runs in runs/NAME/S1/seed-0
_NOT_COMPARED = ("data", "model", "weights", "format_version", "report")
_SETTINGS_SHOWN = 4
_FINGERPRINT_SHOWN = 6

Row = dict[str, Any]


def list_runs(*folders: PathLike) -> list[Row]:
    """The detection runs in these folders, by default in runs/, the oldest first.

    Each is what ``teamdetr runs --json`` prints: ``run``, ``date``, ``data``, ``fingerprint``, ``parent``,
    ``model``, ``minutes``, ``epochs``, ``AP``, ``AP50`` and ``settings``. The last has those whose values
    differ among the listed runs. The scores are the kept model's in validation. What is unknown is None.

    >>> [Path(run["run"]).name for run in teamdetr.list_runs("runs/first")]
    ['first']
    """
    for folder in folders:
        if not os.path.isdir(Path(folder).expanduser()):  # noqa: PTH112 (Path's raises on a long name)
            raise InputError(f"{folder}: there is no such folder. Give a run, or a folder that holds runs.")
    roots = [Path(folder).expanduser() for folder in folders] or filter(Path.is_dir, [Path("runs")])
    places = {run.resolve(): run for root in roots for run in _find(root, _DEEPEST)}
    rows = []
    for run in places.values():
        try:
            settings = run_settings(run)
            if "architecture" in settings and "team" in settings:  # the other tasks' runs have no AP
                rows.append(_describe(run, settings))
        except InputError as error:
            log.warning(f"{run} is left out. {error}")
    varied = _varied([row["settings"] for row in rows])
    for row in rows:
        row["settings"] = {key: value for key, value in row["settings"].items() if key in varied}
    return sorted(rows, key=lambda row: (row["date"], row["run"]))


def _find(folder: Path, depth: int) -> Iterator[Path]:
    names, subfolders = files.list_folder(folder)
    if folder / "config.yaml" in names and folder / "metrics.jsonl" in names:
        yield folder
    elif depth:
        for subfolder in subfolders:
            if os.access(subfolder, os.R_OK | os.X_OK):
                yield from _find(subfolder, depth - 1)


def _describe(run: Path, settings: Mapping[str, Any]) -> Row:
    history = read_history(run)
    if not all(isinstance(line, dict) for line in history):
        raise InputError(f"{run / 'metrics.jsonl'}: a line is not an object.")
    last = history[-1] if history else {}
    best: Row = max(reversed(history), key=lambda line: _number(line, "AP") or 0, default={})
    seconds = _number(last, "seconds")
    provenance = _provenance(run)
    return {
        "run": str(run),
        "date": _date(provenance.get("date"), run),
        "data": provenance.get("data") or _name(settings.get("data")),
        "fingerprint": provenance.get("fingerprint"),
        "parent": provenance.get("parent") or _name(settings.get("weights")),
        "model": settings.get("model"),
        "minutes": None if seconds is None else round(seconds / 60, 2),
        "epochs": _number(last, "epoch"),
        "AP": _number(best, "AP"),
        "AP50": _number(best, "AP50"),
        "settings": {key: value for key, value in flatten(settings).items() if key not in _NOT_COMPARED},
    }


def _provenance(run: Path) -> Mapping[str, Any]:
    file = run / "model" / CONFIG_FILE
    match files.read_json(file, MAX_BYTES) if file.is_file() else None:
        case {"provenance": dict(provenance)}:
            return provenance
    return {}


def _date(stored: object, run: Path) -> str:
    """A run of version 0.1 stores none, but wrote its settings as it started."""
    try:
        when = datetime.fromisoformat(str(stored).replace("Z", "+00:00"))
    except ValueError:
        when = datetime.fromtimestamp((run / "config.yaml").stat().st_mtime)
    return when.astimezone(timezone.utc).isoformat(timespec="seconds")


def _name(path: object) -> str | None:
    """The last part of a path from any system. A name on the hub stays whole."""
    if not isinstance(path, str):
        return None
    parsed = PureWindowsPath(path)
    if not parsed.root:
        return path
    return parsed.parent.name if parsed.name in ("model", "data.yaml") else parsed.name


def _number(line: Mapping[str, Any], key: str) -> float | None:
    value = line.get(key)
    return value if isinstance(value, int | float) else None


def _varied(settings: Sequence[Mapping[str, Any]]) -> dict[str, Counter[str]]:
    """How often each value occurs, for the keys that have several. A run that lacks a key has no say."""
    values: dict[str, Counter[str]] = {}
    for own in settings:
        for key, value in own.items():
            values.setdefault(key, Counter())[repr(value)] += 1
    return {key: counts for key, counts in values.items() if len(counts) > 1}


def runs_table(rows: Sequence[Row]) -> str:
    """What ``list_runs`` gave, for a person. A setting is shown where a run departs from most."""
    from rich.cells import cell_len, set_cell_size

    varied = _varied([row["settings"] for row in rows])
    table: list[Sequence[str]] = [
        ("run", "when", "data", "fingerprint", "parent", "model", "minutes", "AP", "settings that differ")
    ]
    for row in rows:
        cells = (
            row["run"],
            f"{datetime.fromisoformat(row['date']).astimezone():%Y-%m-%d %H:%M}",
            row["data"],
            str(row["fingerprint"] or "")[:_FINGERPRINT_SHOWN],
            row["parent"],
            row["model"],
            None if row["minutes"] is None else f"{row['minutes']:.1f}",
            None if row["AP"] is None else f"{100 * row['AP']:.1f}",
            some_of(_unusual(row["settings"], varied), _SETTINGS_SHOWN),
        )
        table.append(tuple(one_line(str(cell or "-")) for cell in cells))
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, cells, widths)).rstrip() for cells in table)


def _unusual(settings: Mapping[str, Any], varied: Mapping[str, Counter[str]]) -> list[str]:
    """Those that users set most often come first; the recipe derives many of the others."""
    keys = [key for key, value in settings.items() if 2 * varied[key][repr(value)] <= varied[key].total()]
    keys.sort(key=lambda key: "." in key and not key.startswith("train."))
    return [f"{key}={json.dumps(settings[key], separators=(',', ':'), ensure_ascii=False)}" for key in keys]
