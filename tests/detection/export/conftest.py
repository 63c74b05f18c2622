from functools import cache

import pytest

from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.export.exporting import export_predictor
from tests.detection.export.models import saved


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    config = SceneConfig(
        size=(96, 64), largest_size=(120, 110), objects=(2, 4), classes=SceneConfig().classes[:3]
    )
    return generate_dataset(tmp_path_factory.mktemp("scenes"), config, train=4, val=4, test=2)


@pytest.fixture(scope="session")
def onnx_export(tmp_path_factory):
    """From a preset's name and options of the export to its shrunk model's folder and ONNX file."""

    @cache
    def make(name, **options):
        folder = saved(name, tmp_path_factory.mktemp(name) / "model")
        return folder, export_predictor(str(folder), folder.parent / "exported.onnx", **options).path

    return make
