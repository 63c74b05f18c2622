import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from teamdetr.engine.config import TrainConfig
from teamdetr.errors import InputError
from teamdetr.settings import build, collect, override, to_dict
from teamdetr.yaml_files import format_yaml


@dataclass(frozen=True, kw_only=True)
class Noise:
    groups: int = 5
    scales: tuple[float, ...] = (0.2,)


@dataclass(frozen=True, kw_only=True)
class Example:
    name: str = "nano"
    data: Path | None = None
    size: int | tuple[int, int] = 320
    noise: Noise | None = None
    free: dict[str, Any] = field(default_factory=lambda: {"kept": 1})
    train: TrainConfig = field(default_factory=lambda: TrainConfig(batch_size=4))


def settings(*assignments):
    return build(Example, collect(Example, assignments=assignments))


def test_flags_beat_assignments_beat_the_file_beats_defaults(tmp_path):
    (file := tmp_path / "c.yaml").write_text("train:\n  lr: 1e-4\n  seed: 1\n  clip: 5\ntrain.eps: 1\n")
    overrides = collect(Example, file, ["train.seed=2", "train.clip=6"], {"train.clip": 7, "name": None})
    assert overrides == {"train": {"lr": 1e-4, "seed": 2, "clip": 7.0, "eps": 1.0}}
    assert build(Example, overrides) == Example(
        train=TrainConfig(batch_size=4, lr=1e-4, seed=2, clip=7, eps=1)
    )


def test_numbers_may_be_in_quotes_and_text_stays_text():
    found = build(Example, {"name": "7", "size": ["64", "96"], "train": {"lr": "1e-3", "epochs": "12"}})
    assert (found.name, found.size, found.train.lr, found.train.epochs) == ("7", (64, 96), 1e-3, 12)


def test_overrides_lie_over_derived_defaults():
    derived = override(Example(), {"size": 640, "train": {"epochs": 30, "lr": 0.1}})
    found = override(derived, collect(Example, assignments={"train.minutes": 2}))
    assert (found.size, found.train.lr, found.train.epochs, found.train.minutes) == (640, 0.1, None, 2)


def test_a_length_replaces_the_other_kind_from_below_but_not_beside_it():
    train = build(Example, collect(Example, {"train": {"minutes": 5}}, flags={"train.epochs": 3})).train
    assert (train.epochs, train.minutes) == (3, None)
    with pytest.raises(InputError, match="epochs and minutes both"):
        build(Example, collect(Example, flags={"train.epochs": 3, "train.minutes": 5}))


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("name=007", {"name": "007"}),
        ("name=a=b: [c", {"name": "a=b: [c"}),
        ("data=C:\\my data", {"data": Path("C:\\my data")}),
        ("size=[240, 320]", {"size": (240, 320)}),
        ("size=1e3", {"size": 1000}),
        ("noise.scales=[1, 2e-1]", {"noise": Noise(scales=(1.0, 0.2))}),
        ("noise=null", {"noise": None}),
        ("free.a.b=1e-4", {"free": {"kept": 1, "a": {"b": 0.0001}}}),
        ("train.compile=yes", {"train": TrainConfig(batch_size=4, compile=True)}),
        ("train.average=None", {"train": TrainConfig(batch_size=4, average=None)}),
        ("train.validations = epoch", {"train": TrainConfig(batch_size=4, validations="epoch")}),
    ],
)
def test_values_take_the_type_of_their_setting(assignment, expected):
    assert settings(assignment) == Example(**expected)


def test_numpy_numbers_become_plain_ones():
    found = build(Example, {"size": np.int64(64), "train.lr": np.float32(0.5), "free.a": np.float64(2)})
    assert "{'kept': 1, 'a': 2.0}" in repr(found)
    assert type(found.size) is int and type(found.train.lr) is float


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.weight_decy=1", "'train.weight_decy' is not a setting. Did you mean 'train.weight_decay'?"),
        ("lr=1", "Did you mean 'train.lr'?"),
        ("train.groups=1", "Did you mean 'noise.groups'?"),
        ("batch-size=1", "Did you mean 'train.batch_size'?"),
        ("trian.lr=1", "Did you mean 'train'?"),
        ("noise.zzz=1", "Choose from: noise.groups, noise.scales."),
        ("train.lr", "write KEY=VALUE"),
        ("train=3", "'train' is a section"),
        ("train.lr=fast", "'train.lr' must be a number; got 'fast'."),
        ("train.lr=0,001", "'train.lr' must be a number; got '0,001'."),
        ("train.lr=.nan", "must be a number"),
        ("train.lr=", "must be a number; got None"),
        ("train.batch_size=true", "must be a whole number"),
        ("train.batch_size=2.5", "must be a whole number"),
        ("train.betas=[0.9]", "must be a list of 2"),
        ("train.decay=cosin", "Did you mean 'cosine'?"),
        ("train.epochs=0", "train.epochs must be a finite number above 0"),
        ("train.minutes=.inf", "train.minutes must be a finite number above 0"),
        ("train.warmup=500", "train.warmup is a share"),
        ("train.seed=-1", "train.seed must be"),
        ("train.device=gpu", "train.device must be auto, cpu, cuda"),
    ],
)
def test_mistakes_are_explained(assignment, message):
    with pytest.raises(InputError) as refusal:
        settings(assignment)
    assert message in str(refusal.value)


@pytest.mark.parametrize("text", ["train:\n  lrr: 1", "- a list", "name: [1]"])
def test_mistakes_in_a_file_name_it(tmp_path, text):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=r"mine\.yaml: "):
        collect(Example, file)


@pytest.mark.parametrize("text", ["", "# nothing", "train:\n  # lr: 1"])
def test_an_empty_file_or_section_changes_nothing(tmp_path, text):
    (file := tmp_path / "c.yaml").write_text(text)
    assert build(Example, collect(Example, file)) == Example()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_written_settings_are_a_config_file(tmp_path, encoding):
    original = settings("name=1e4", "data=données", "size=[1, 2]", "noise.groups=3", "train.minutes=1.5")
    (file := tmp_path / "c.yaml").write_text(format_yaml(to_dict(original)), encoding, newline="\r\n")
    assert build(Example, collect(Example, file)) == original


def test_settings_are_refused_without_waiting_for_torch():
    code = "import sys, teamdetr.engine.launch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_config_of_version_1_is_migrated_and_a_newer_one_refused(tmp_path):
    from teamdetr.detection.training.settings import DetectionSettings

    file = tmp_path / "config.yaml"
    file.write_text("architecture:\n  rehearsals: 2\npreprocessing.decoding: 1\n")
    wanted = {"architecture": {"denoising_queries": 2}, "preprocessing": {"intensity_range": [0, 65535]}}
    assert collect(DetectionSettings, file) == wanted
    assert collect(DetectionSettings, {"format_version": 2, "thaw": 1}) == {"thaw": 1}
    file.write_text("format_version: 99\n")
    with pytest.raises(InputError, match="Upgrade teamdetr"):
        collect(DetectionSettings, file)
