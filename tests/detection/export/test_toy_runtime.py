"""A new format costs one file and one row. This is the file: a zip of the graph and its metadata."""

import json
import zipfile

from teamdetr.detection.inference.runtimes import RUNTIMES, Runtime, load
from teamdetr.detection.storage.export_layout import read_metadata
from tests.detection.export.models import assert_same_detections, saved
from tests.detection.predicting.stand_ins import assert_refused, noise


class Toy(Runtime):
    suffix = ".toy"

    def __init__(self, file):
        with zipfile.ZipFile(file) as archive:
            self.description = read_metadata(archive.read("about").decode(), file)
            self._session = load("onnxruntime").InferenceSession(archive.read("graph"))

    def __call__(self, pixels):
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, {"pixels": pixels}), strict=True))

    @classmethod
    def write(cls, graph, description, file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("about", description.to_text())
            archive.writestr("graph", graph.SerializeToString())


def test_a_toy_runtime_exports_and_predicts(monkeypatch, run_cli, tmp_path):
    monkeypatch.setitem(RUNTIMES, "toy", Toy)
    model = saved("team-nano", tmp_path / "model")
    noise((96, 64)).save(photo := tmp_path / "photo.png")

    assert run_cli("export", model, "--format", "toy", "--out", tmp_path / "made")[0] == 0
    assert zipfile.is_zipfile(tmp_path / "made" / "model.toy")
    found, wanted = (
        json.loads(run_cli("predict", one, photo, "--json", "--threshold", 0)[1])
        for one in (tmp_path / "made", model)
    )
    assert_same_detections(found, wanted)
    assert_refused(run_cli("export", model, "--out", tmp_path / "a.toy", "--end-to-end"), "no end-to-end")
