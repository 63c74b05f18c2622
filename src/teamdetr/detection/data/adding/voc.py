"""More images in a Pascal VOC dataset: an XML file for each, and a line in its split's list."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath

from teamdetr.detection.data.adding.marks import extend_notes
from teamdetr.detection.data.annotations import MAX_LIST_BYTES, RawDataset
from teamdetr.detection.data.formats.label_files import find_lists
from teamdetr.detection.data.formats.voc import META_FILE, label_xml
from teamdetr.detection.data.paths import Tree
from teamdetr.files import read_json, read_text, write_json, write_text


class VocFiles:
    def __init__(self, earlier: RawDataset) -> None:
        self._earlier = earlier
        self._lists = {word: files[0] for word, files in find_lists(Tree(earlier.root), []).items()}

    def image_folder(self, split: str) -> Path:
        return self._base(split) / "JPEGImages"

    def write(self, batch: RawDataset, new_classes: Collection[str]) -> None:
        added: dict[Path, list[str]] = {}
        for split, entries in batch.splits.items():
            stems = [str(PurePosixPath(entry.image.written).with_suffix("")) for entry in entries]
            for stem, entry in zip(stems, entries, strict=True):
                file = batch.root / self._base(split) / "Annotations" / f"{stem}.xml"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(label_xml(entry))
            for listing in self._lists_of(split):
                added.setdefault(listing, []).extend(stems)
        for listing, stems in added.items():
            lines = read_text(listing, MAX_LIST_BYTES).splitlines() if listing.exists() else []
            text = "".join(f"{line}\n" for line in lines + stems)
            write_text(batch.root / listing.relative_to(self._earlier.root), text)
        extend_notes(self._earlier, batch, new_classes)
        if (file := self._earlier.root / META_FILE).is_file():
            match read_json(file, MAX_LIST_BYTES):
                case {"labels": list(labels)} as meta:
                    new = [name for name in batch.classes if name not in labels]
                    write_json(batch.root / META_FILE, {**meta, "labels": labels + new})

    def _base(self, split: str) -> Path:
        """Where there are no lists, folders tell the splits apart."""
        is_usual = self._lists or (split == "train" and (self._earlier.root / "Annotations").is_dir())
        return Path() if is_usual else Path(split)

    def _lists_of(self, split: str) -> list[Path]:
        if not self._lists:
            return []
        both = [self._lists["trainval"]] if "trainval" in self._lists and split != "test" else []
        if both and split not in self._lists and split in self._earlier.splits:  # that list supplies it
            return both
        return [*both, self._lists.get(split) or next(iter(self._lists.values())).with_name(f"{split}.txt")]
