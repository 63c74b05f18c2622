"""More images in a YOLO dataset: a label file for each, and the least change to the YAML file."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from teamdetr.detection.data.adding.marks import extend_notes
from teamdetr.detection.data.annotations import MAX_LIST_BYTES, RawDataset
from teamdetr.detection.data.formats.yolo.config import find_yaml, read_config
from teamdetr.detection.data.formats.yolo.writing import label_text, task_read
from teamdetr.detection.data.paths import SPLIT_WORDS, SPLITS, Tree, absolute, parts_of
from teamdetr.errors import InputError
from teamdetr.files import read_text, unused, write_text
from teamdetr.yaml_files import MAX_BYTES, format_yaml, parse_yaml


class YoloFiles:
    def __init__(self, earlier: RawDataset) -> None:
        file = find_yaml(Tree(earlier.root))
        config = file and read_config(file, [])
        if not (config and config.splits and config.file.parent == earlier.root):
            raise InputError(f"{earlier.root}: has no data.yaml that names its splits. Restore that file.")
        self._earlier = earlier
        self._config = config
        self._text = read_text(config.file, MAX_BYTES)
        parse_yaml(self._text, str(config.file), typed=False)  # the reader is more lenient
        # A split that only repeats another, because Ultralytics demands train and val, is none.
        self._places = {split: places for split, places in config.splits.items() if split in earlier.splits}
        self._homes = cache(self._find_home)

    def image_folder(self, split: str) -> Path:
        return self._homes(split)[0]

    def write(self, batch: RawDataset, new_classes: Collection[str]) -> None:
        names = dict(self._config.names)
        for name in batch.classes:
            if name not in names.values():
                names[max(names) + 1] = name
        indices = {name: index for index, name in reversed(names.items())}
        places = dict(self._places)
        task = task_read(self._earlier)
        if batch.layouts != self._earlier.layouts:
            raise InputError(
                f"{self._earlier.root}: all rows of a YOLO dataset have the same keypoints, and the model "
                "finds others. Label into a new folder, and join the two with 'teamdetr data convert'."
            )
        has_visibility = not re.search(r"kpt_shape\W+\d+\W+2\b", self._text)
        for split, entries in batch.splits.items():
            home, place = self._homes(split)
            labels = batch.root / self._label_folder(split, home)
            for entry in entries:
                file = (labels / entry.image.written).with_suffix(".txt")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(label_text(entry, indices, task, has_visibility), encoding="utf-8")
            if place is None:
                places[split] = [*places.get(split, ()), home.as_posix()]
            elif place != home:
                lines = read_text(self._earlier.root / place, MAX_LIST_BYTES).splitlines()
                lines += [f"./{home.as_posix()}/{entry.image.written}" for entry in entries]
                write_text(batch.root / place, "".join(f"{line}\n" for line in lines))
        first = places[min(places, key=SPLITS.index)]
        text = self._with_config({"train": first, "val": first} | places, names)
        if text != self._text:
            write_text(batch.root / self._config.file.name, text)
        extend_notes(self._earlier, batch, new_classes)

    def _find_home(self, split: str) -> tuple[Path, Path | None]:
        """The folder for new images, and that folder or the list that puts them in the split, if one does."""
        root = self._earlier.root
        own = self._found(self._places.get(split, ()))
        if folder := next((place for place in own if (root / place).is_dir()), None):
            return folder, folder
        listing = next((place for place in own if len(place.parts) == 1), None)
        usual = Path("images", split)
        others = self._found(written for places in self._places.values() for written in places)
        if any(usual.is_relative_to(place) and place != usual for place in others):
            usual = Path(split, "images")
        is_free = listing and usual not in others
        return usual if is_free else unused(root / usual).relative_to(root), listing

    def _found(self, places: Any) -> list[Path]:
        """Those that lie in the dataset, from its folder. Roboflow's begin with "../" all the same."""
        root = self._earlier.root
        paths = (
            Path(written) if Path(written).is_absolute() else root.joinpath(*parts_of(written))
            for written in places
        )
        return [
            absolute(path).relative_to(root)
            for path in paths
            if path.exists() and absolute(path).is_relative_to(root)
        ]

    def _label_folder(self, split: str, home: Path) -> Path:
        """Where the labels of the folder's images are, or else where Ultralytics looks for them."""
        root = self._earlier.root
        for entry in self._earlier.splits.get(split, ()):
            is_at_home = entry.image.path and entry.image.path.parent == root / home
            if is_at_home and entry.is_normalised and entry.source.is_relative_to(root):
                return entry.source.parent.relative_to(root)
        before, images, after = f"/{home.as_posix()}/".rpartition("/images/")
        return Path(f".{before}/labels/{after}") if images else home

    def _with_config(self, places: dict[str, list[str]], names: dict[int, str]) -> str:
        document = parse_yaml(self._text, "", typed=False)
        keys = {SPLIT_WORDS.get(word, word): key for key in document if (word := str(key).strip().lower())}
        changes: dict[str, Any] = {
            split: written if len(written) > 1 else written[0]
            for split, written in places.items()
            if written != self._config.splits.get(split)
        }
        if names != self._config.names:
            is_list = isinstance(document.get(keys.get("names")), list)
            changes["names"] = list(names.values()) if is_list else names
            if "nc" in keys:
                changes["nc"] = len(names)
        text = self._text
        for word, value in changes.items():
            text = _with_value(text, keys.get(word, word), value)
        return text


def _with_value(text: str, key: str, value: Any) -> str:
    """A YAML document with one key set, and its comments and other lines as they were."""
    document = yaml.compose(text, yaml.SafeLoader)
    assert isinstance(document, yaml.MappingNode)  # the reader has seen to that
    if document.flow_style or document.start_mark.column or "&" in text:
        return format_yaml(parse_yaml(text, "") | {key: value})
    written = format_yaml({key: value})
    for name, node in document.value:
        if name.value == key:
            while isinstance(node, yaml.CollectionNode) and not node.flow_style:  # to its last scalar
                node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
            return text[: name.start_mark.index] + written.rstrip("\n") + text[node.end_mark.index :]
    return f"{text.rstrip()}\n{written}"
