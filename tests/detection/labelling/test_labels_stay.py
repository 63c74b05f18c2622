"""Whatever is done to a dataset, and wherever a command is killed, each label stays on its own picture."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from PIL import Image

from teamdetr.detection.converting import convert_dataset
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling.pipeline import label
from teamdetr.detection.labelling.review.session import Edit, Review
from tests.detection.predicting.stand_ins import ColourFinder, painted
from tests.killing import killed_at

NEVER = 10**6
formats = st.sampled_from(["coco", "yolo", "voc"])
choices = st.integers(0, 30)
folders = st.sampled_from(["", "cam1", "cam2"])
stems = st.sampled_from(["1", "2", "3"])  # so few that pictures keep taking each other's names


def kills(writes):
    return st.just(NEVER) | st.integers(0, writes)


def number_of(path):
    """Each picture says which it is in a pixel, so the test relies on neither names nor digests."""
    with Image.open(path) as image:
        return image.getpixel((95, 63))[0]


def painted_box(number):
    return [4 + number, 4, 30 + number, 20]


class Labelling(RuleBasedStateMachine):
    """``accepted`` is what a person has accepted. A killed step may have happened wholly, or not at all."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.data = self.home / "data"
        self.count = 0
        self.present, self.drafts, self.accepted = set(), set(), {}

    def teardown(self):
        shutil.rmtree(self.home)

    def new_number(self):
        self.count += 1
        return self.count

    def read(self):
        """By each picture's number: its sample, and its labels."""
        dataset = read_dataset(self.data)
        pictures = {}
        for sample in dataset.samples:
            pairs = zip(sample.objects.labels, sample.objects.boxes_xyxy.round().tolist(), strict=True)
            assert number_of(sample.path) not in pictures
            pictures[number_of(sample.path)] = sample, sorted((dataset.classes[k], box) for k, box in pairs)
        return pictures

    def review(self, choice):
        review = Review(self.data)
        review.folder.mkdir(exist_ok=True)
        items = sorted(review.items.values(), key=lambda item: number_of(item.path))
        return review, items[choice % len(items)]

    @initialize(format=formats)
    def begin(self, format):
        self.add_batch([("", "1"), ("", "2"), ("cam1", "1")], "red", NEVER, format)
        self.edit(0, 0, True, NEVER)

    @rule(
        files=st.lists(st.tuples(folders | st.just("val"), stems), min_size=1, max_size=2, unique=True),
        colour=st.sampled_from(["red", "green"]),
        kill=kills(70),
    )
    def add_batch(self, files, colour, kill, format=None):
        source = self.home / f"batch-{self.count}"
        numbers = set()
        for folder, stem in files:
            numbers.add(number := self.new_number())
            image = painted([(colour, *painted_box(number))])
            image.putpixel((95, 63), (number, 0, 0))
            (source / folder).mkdir(parents=True, exist_ok=True)
            image.save(source / folder / f"{stem}.png")
        with killed_at(kill, self.data) as killing:
            label(source, self.data, model=ColourFinder(), classes=colour, format=format)
        if not killing.happened or numbers & self.read().keys():
            self.present |= numbers

    @rule(picture=choices, name=choices, accepts=st.booleans() | st.just(True), kill=kills(4))
    def edit(self, picture, name, accepts, kill):
        review, item = self.review(picture)
        number, left = number_of(item.path), self.new_number() % 60
        drawn = review.classes[name % len(review.classes)], [left, 30, left + 20, 50]
        objects = dict.fromkeys(review.view(item.id)["objects"]) | {
            "new": {"label": drawn[0], "box": drawn[1]}
        }
        with killed_at(kill, self.data) as killing, review.editing():
            review.save({item.id: Edit(objects=objects, accepted=accepts)})
        if not killing.happened or drawn in self.read()[number][1]:
            self.accepted.pop(number, None)
            self.drafts.add(number)
            if accepts:
                self.accepted[number] = [drawn]

    @rule(name=choices, new=st.sampled_from(["red", "green", "hound"]), kill=kills(4))
    def rename_class(self, name, new, kill):
        review = Review(self.data)
        old = review.classes[name % len(review.classes)]
        if new not in review.classes:
            with killed_at(kill, self.data) as killing, review.editing():
                review.change_class(old, new)
            if not killing.happened or new in Review(self.data).classes:
                for rows in self.accepted.values():
                    rows[:] = sorted((new if own == old else own, box) for own, box in rows)

    @rule(picture=choices, folder=folders, stem=stems)
    def move(self, picture, folder, stem):
        """The whole dataset, and a picture within its split. One that has its new name gets its old one."""
        self.data = self.data.rename(self.home / f"moved-{self.new_number()}")
        _, item = self.review(picture)
        home = next(p for p in item.path.parents if p.name in ("JPEGImages", item.split))
        old, new = item.path.relative_to(home).with_suffix("").as_posix(), f"{folder}/{stem}".lstrip("/")
        for root, suffix in [
            (home, ".png"),
            (self.data / "Annotations", ".xml"),
            (self.data / "labels" / item.split, ".txt"),
        ]:
            if root.is_dir():
                swap(root / (old + suffix), root / (new + suffix))
        names = {old: new, new: old}
        for file in self.data.glob("ImageSets/Main/*.txt"):
            file.write_text("".join(f"{names.get(line, line)}\n" for line in file.read_text().split()))
        for file in self.data.glob(f"annotations/*_{item.split}.json"):
            document = json.loads(file.read_text())
            for image in document["images"]:
                own = image["file_name"].removesuffix(".png")
                image["file_name"] = f"{names.get(own, own)}.png"
            file.write_text(json.dumps(document))

    @rule(picture=choices)
    def delete(self, picture):
        """Only the image goes, so its labels are left for another picture to be mistaken for."""
        review, item = self.review(picture)
        if sum(other.split == item.split for other in review.items.values()) > 2:
            self.present.remove(number_of(item.path))
            item.path.unlink()

    @rule(format=formats, kill=kills(40))
    def convert(self, format, kill):
        out = self.home / f"converted-{self.new_number()}"
        with killed_at(kill, self.home) as killing:
            convert_dataset(self.data, out, format)
        assert out.exists() or killing.happened
        if out.exists():
            self.data = out

    @invariant()
    def each_label_is_on_its_own_picture(self):
        pictures = self.read()
        assert pictures.keys() == self.present
        for number, (sample, rows) in pictures.items():
            assert sample.is_accepted == (number in self.accepted)
            if number in self.accepted:
                assert rows == self.accepted[number]
            elif number not in self.drafts:
                assert [box for _, box in rows] == [painted_box(number)] and sample.is_model_labelled


def swap(one, other):
    if one != other:
        aside = one.with_name(".aside")
        other.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            other.rename(aside)
        one.rename(other)
        with suppress(FileNotFoundError):
            aside.rename(one)


@pytest.mark.parametrize("sequences", [5, pytest.param(30, marks=pytest.mark.slow)])
def test_each_accepted_label_stays_on_its_own_picture(sequences, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # a killed process loses nothing that it has written
    options = settings(max_examples=sequences, stateful_step_count=15, phases=[Phase.generate])
    run_state_machine_as_test(Labelling, settings=options)
