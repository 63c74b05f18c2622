"""The audit's findings: where they are kept for ``review``, and how they are shown."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from teamdetr.console import log, one_line
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import read_json, write_json
from teamdetr.stored import Format

# "file", "kind", "box", "label", "score", and "fix": the box and label that should stand there, if any.
# Those since version 0.2 also have the image's "digest".
Finding = dict[str, Any]

FINDINGS_FILE = Path(".teamdetr", "audit.json")
_FORMAT = Format("an audit's findings", {})
_ROWS_SHOWN = 40


def save_findings(root: Path, findings: Sequence[Finding]) -> None:
    """A dataset that cannot be written to costs only a warning."""
    try:
        write_json(root / FINDINGS_FILE, _FORMAT.stamp({"findings": findings}), indent=None)
    except TeamDetrError as error:
        log.warning(f"{error} So review cannot show these findings.")


def read_findings(root: Path) -> list[Finding]:
    """Those of the last audit of the dataset in ``root``, the most certain first; none if there was none."""
    file = root / FINDINGS_FILE
    if not file.is_file():
        return []
    match _FORMAT.read(read_json(file), file):
        case {"findings": list(findings)} if all(map(_is_finding, findings)):
            return findings
    raise InputError(f"{file}: does not hold an audit's findings. Delete it, or run the audit again.")


def _is_finding(value: Any) -> bool:
    match value:
        case {"file": str(), "kind": str(), "box": [_, _, _, _], "label": str(), "score": _, "fix": _}:
            return True
    return False


def findings_table(findings: Sequence[Finding]) -> str:
    """The first of the findings, for a person."""
    if not findings:
        return "No doubtful labels were found."
    lines = ["Score  Kind         Where"]
    for found in findings[:_ROWS_SHOWN]:
        what = f"{found['label']} at {_corners(found['box'])}"
        if found["kind"] == "wrong_class":
            what += f" looks like {found['fix']['label']}"
        elif found["kind"] == "misplaced":
            what += f" should be at {_corners(found['fix']['box'])}"
        lines.append(one_line(f"{found['score']:5.2f}  {found['kind']:<11}  {found['file']}: {what}"))
    if len(findings) > _ROWS_SHOWN:
        lines.append(f"{len(findings) - _ROWS_SHOWN:,} more are less certain; --json lists them all.")
    return "\n".join(lines)


def _corners(box: Sequence[float]) -> str:
    return str([round(value) for value in box])
