"""A video under review is a folder of its frames, which lies beside it and says where it came from."""

import re
from pathlib import Path
from typing import NamedTuple

from teamdetr.errors import InputError
from teamdetr.files import read_json, write_json
from teamdetr.stored import Format

_FILE = Path(".teamdetr", "video.json")
_FORMAT = Format("a video's frames", {})


class Source(NamedTuple):
    name: str  # of the video's file
    length: int  # in bytes
    seconds: dict[str, float]  # of each frame, by its number


def frames_folder(video: Path) -> Path:
    return video.with_name(f"{video.stem}-frames")


def frame_name(video: Path, index: int) -> str:
    return f"{video.stem[:50]}-{index:06d}.jpg"


def frame_index(file: Path) -> int | None:
    return int(match[1]) if (match := re.search(r"-(\d{6,9})$", file.stem)) else None


def save_source(folder: Path, source: Source) -> None:
    write_json(folder / _FILE, _FORMAT.stamp(source._asdict()), indent=None)


def read_source(folder: Path) -> Source | None:
    """None unless the folder holds a video's frames."""
    if not (file := folder / _FILE).is_file():
        return None
    match _FORMAT.read(read_json(file), file):
        case {"name": str(name), "length": int(length), "seconds": dict(seconds)} if all(
            isinstance(value, int | float) for value in seconds.values()
        ):
            return Source(name, length, seconds)
    raise InputError(f"{file}: is damaged. Delete it to review the frames as separate images.")
