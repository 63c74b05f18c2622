"""Which label file belongs to which YOLO image."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from teamdetr.detection.data.formats.yolo_config import is_names_file
from teamdetr.detection.data.paths import SPLIT_WORDS, fold, fold_part
from teamdetr.files import list_folder, walk
from teamdetr.imaging.images import is_image


def is_label_file(file: Path) -> bool:
    stem = file.stem.lower()
    is_about_the_dataset = stem in SPLIT_WORDS or stem.startswith(("readme", "license", "licence"))
    return file.suffix.lower() == ".txt" and not is_about_the_dataset and not is_names_file(file)


class Pairs:
    """An image's labels have its stem, and lie beside it or in a folder of labels that goes with its own."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._list = cache(list_folder)
        self.label_folder = cache(self._label_folder)
        self.in_folder = cache(self._in_folder)

    def names_file(self, folder: Path) -> Path | None:
        return next(filter(is_names_file, self._list(folder)[0]), None)

    def without_images(self, tops: Sequence[Path], image_folders: Sequence[Path]) -> list[Path]:
        """The label files that go with the folders ``tops`` but with no image in ``image_folders``."""
        paired = {file for folder in image_folders for file in self.in_folder(folder).values()}
        homes = [home for top in tops for home in (self.label_folder(top), top) if home]
        files = dict.fromkeys(file for home in homes for file in walk(home))
        return [file for file in files if file not in paired and is_label_file(file)]

    def _in_folder(self, folder: Path) -> dict[str, Path]:
        """The label file of each image in a folder, by the image's stem."""
        stems = {file.stem for file in self._list(folder)[0] if is_image(file)}
        if not stems:
            return {}
        pairs: dict[str, Path] = {}
        for home in filter(None, (self.label_folder(folder), folder)):
            files = [file for file in self._list(home)[0] if file.suffix.lower() == ".txt"]
            exact = {file.stem: file for file in files}
            loose = {fold(file.stem): file for file in files if file.stem not in stems}
            for stem in stems - pairs.keys():
                if file := exact.get(stem) or loose.get(fold(stem)):
                    pairs[stem] = file
        return pairs

    def _label_folder(self, folder: Path) -> Path | None:
        return next(filter(None, self._likely_label_folders(folder)), None)

    def _likely_label_folders(self, folder: Path) -> Iterator[Path | None]:
        parts = folder.parts
        marks = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
        is_marked = bool(marks) and marks[-1] >= len(self._root.parts)
        for word in ("labels", "annotations"):
            if marks:
                yield self._descend(Path(*parts[: marks[-1]]), word, *parts[marks[-1] + 1 :])
            yield self._descend(folder, word)
            if folder != self._root and not is_marked:
                yield self._descend(folder.parent, word, folder.name)
                yield self._descend(folder.parent, word)
        # labelImg saves to a folder of any name, and leaves classes.txt there.
        for parent in (folder, folder.parent):
            if parent.is_relative_to(self._root):
                yield self._save_folder(parent)

    def _save_folder(self, parent: Path) -> Path | None:
        named = [child for child in self._list(parent)[1] if self.names_file(child)]
        has_no_images = len(named) == 1 and not any(map(is_image, self._list(named[0])[0]))
        return named[0] if has_no_images else None

    def _descend(self, folder: Path, *names: str) -> Path | None:
        for name in names:
            fits = [folder / name]
            if not fits[0].is_dir():
                fits = [child for child in self._list(folder)[1] if fold_part(child.name) == fold_part(name)]
            if len(fits) != 1:
                return None
            folder = fits[0]
        return folder
