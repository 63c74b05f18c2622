"""The order in which ``data select`` chose photographs, kept for ``review``."""

from collections.abc import Mapping
from pathlib import Path

from teamdetr.errors import InputError
from teamdetr.files import read_json, write_json
from teamdetr.stored import Format

ORDER_FILE = Path(".teamdetr", "selection.json")
_FORMAT = Format("the images that `data select` chose", {})


def save_order(root: Path, sizes: Mapping[str, int]) -> None:
    write_json(root / ORDER_FILE, _FORMAT.stamp({"images": sizes}), indent=None)


def read_order(root: Path) -> dict[str, int]:
    """The digest and the length in bytes of each file chosen in ``root``, the most worth labelling first."""
    file = root / ORDER_FILE
    if not file.is_file():
        return {}
    match _FORMAT.read(read_json(file), file):
        case {"images": dict(sizes)} if all(isinstance(size, int) for size in sizes.values()):
            return sizes
    raise InputError(f"{file}: does not list the chosen images. Delete it, or run `data select` again.")
