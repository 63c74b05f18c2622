"""The order in which ``data select`` chose photographs, kept for ``review``."""

from collections.abc import Sequence
from pathlib import Path

from teamdetr.errors import InputError
from teamdetr.files import read_json, write_json
from teamdetr.stored import Format

ORDER_FILE = Path(".teamdetr", "selection.json")
_FORMAT = Format("the images that `data select` chose", {})


def save_order(root: Path, digests: Sequence[str]) -> None:
    write_json(root / ORDER_FILE, _FORMAT.stamp({"images": digests}), indent=None)


def read_order(root: Path) -> list[str]:
    """The digests of the images chosen in ``root``, the most worth labelling first; none if none were."""
    file = root / ORDER_FILE
    if not file.is_file():
        return []
    match _FORMAT.read(read_json(file), file):
        case {"images": list(digests)} if all(isinstance(digest, str) for digest in digests):
            return digests
    raise InputError(f"{file}: does not list the chosen images. Delete it, or run `data select` again.")
