"""``pip install ./runtime``: exported models without PyTorch, and the Dockerfile that serves one."""

import http.client
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from teamdetr import Detector, extras
from tests.detection.export.models import assert_same_detections
from tests.detection.predicting.films import film
from tests.web.serve.models import write_export

tomllib = pytest.importorskip("tomllib")
ROOT = Path(__file__).resolve().parents[1]
LIGHT, FULL = (
    tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for folder in (ROOT / "runtime", ROOT)
)
UV_PIP = [sys.executable, "-m", "uv", "pip"]


@pytest.fixture
def work(tmp_path):
    """A folder with an export and a photograph, and what the export finds in it."""
    Image.new("RGB", (320, 240), (200, 120, 40)).save(tmp_path / "photo.jpg")
    return tmp_path, Detector.load(write_export(tmp_path / "model.onnx")).predict(
        tmp_path / "photo.jpg"
    ).to_dict()


def every_requirement(project):
    return {
        *project["dependencies"],
        *(one for some in project["optional-dependencies"].values() for one in some),
    }


def test_each_bound_is_that_of_the_full_package():
    assert every_requirement(LIGHT) <= every_requirement(FULL)
    assert LIGHT["requires-python"] == FULL["requires-python"]


def modules_beyond(requirements):
    """Those of this environment that an install of these requirements would lack."""
    installed, pending = {"teamdetr"}, list(map(Requirement, requirements))
    while pending:
        one = pending.pop()
        name = canonicalize_name(one.name)
        if name not in installed and (one.marker is None or one.marker.evaluate({"extra": ""})):
            installed.add(name)
            pending += map(Requirement, requires(name) or ())
    owners = {
        module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()
    }
    return sorted(module for module, names in owners.items() if names.isdisjoint(installed))


def test_predict_serve_and_track_import_only_what_it_installs(work):
    folder, wanted = work
    film(folder / "clip.mp4")
    with_track = modules_beyond(LIGHT["dependencies"] + LIGHT["optional-dependencies"]["track"])
    script = f"""
import sys
lacking = set({modules_beyond(LIGHT["dependencies"])}) - set(sys.modules) - sys.stdlib_module_names
sys.modules.update(dict.fromkeys(lacking))
from teamdetr import Detector
from teamdetr.cli import app
from teamdetr.web.serve import create_app
app("predict model.onnx photo.jpg --json --out found --csv found.csv --crops".split(), standalone_mode=False)
create_app(Detector.load("model.onnx"))
for module in lacking - set({with_track}):
    del sys.modules[module]
app("track model.onnx clip.mp4 --out tracks".split(), standalone_mode=False)
"""
    done = subprocess.run([sys.executable, "-"], input=script, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same_detections(json.loads(done.stdout.splitlines()[0]), wanted)
    assert (folder / "found" / "photo.jpg").is_file() and any((folder / "tracks").glob("*.mp4"))


@pytest.mark.parametrize(("module", "command"), [("av", "./runtime[video]"), ("onnx", ".[export]")])
def test_what_it_lacks_is_named_with_the_command_that_adds_it(module, command, monkeypatch):
    monkeypatch.setattr(extras, "is_light_install", lambda: True)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(extras.InputError, match=re.escape(f'pip install "{command}"')):
        extras.require(module, "export")


def new_environment(folder):
    """Its folder of programs, and the variables under which they see nothing of the checkout."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    return programs, {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_from_an_installed_copy(origin, work):
    folder, wanted = work
    if origin == "wheel":  # by way of an sdist
        subprocess.run([sys.executable, "-m", "uv", "build", "-o", folder, ROOT / "runtime"], check=True)
        source = next(folder.glob("*.whl"))
    elif shutil.which("git") and (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}#subdirectory=runtime"
    else:
        pytest.skip("needs git and a clone")
    programs, environment = new_environment(folder / "venv")
    subprocess.run([*UV_PIP, "install", "--python", programs.parent, source], check=True, env=environment)

    def run(line):
        command = [programs / "teamdetr", *line.split()]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    assert_same_detections(json.loads(run("predict model.onnx photo.jpg --json --out found").stdout), wanted)
    refused = run("train .")
    assert (refused.returncode, "light install" in refused.stderr) == (2, True)
    assert sum(file.lstat().st_size for file in programs.parent.glob("[lL]ib/**/*")) < 300e6


@pytest.mark.slow
def test_it_resolves_for_aarch64_from_wheels_and_without_cuda():
    target = [
        "--python-platform",
        "aarch64-manylinux_2_36",
        "--python-version",
        "3.11",
        "--only-binary",
        ":all:",
    ]
    wanted = "\n".join(LIGHT["dependencies"] + LIGHT["optional-dependencies"]["track"])
    pins = subprocess.check_output([*UV_PIP, "compile", "--no-header", *target, "-"], input=wanted, text=True)
    assert "onnxruntime==" in pins and not re.search("torch|nvidia|cuda|triton", pins)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="the steps are for a Linux shell")
def test_the_dockerfiles_steps_serve_an_export(work):
    """No image is built. Each step runs in a new environment, with this folder as /, and on loopback."""
    folder, wanted = work
    programs, environment = new_environment(folder / "venv")
    subprocess.run([*UV_PIP, "install", "--python", programs.parent, "pip"], check=True)
    environment |= {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "TEAMDETR_TOKEN": "s3cret"}
    text = re.sub(
        r"(?<=[ \"])/(?=build|model)", f"{folder}/", (ROOT / "Dockerfile").read_text(encoding="utf-8")
    )
    steps = [line.split(" ", 1) for line in text.splitlines() if line[:1].isupper()]
    for *sources, target in (shlex.split(rest) for word, rest in steps if word == "COPY"):
        for source in sources:
            assert f"!{source}\n" in (ROOT / ".dockerignore").read_text(encoding="utf-8")
            Path(target).mkdir(parents=True, exist_ok=True)
            subprocess.run(
                ["cp", "-R", f"{ROOT / source}{'/.' if (ROOT / source).is_dir() else ''}", target], check=True
            )
    rest_of = dict(steps)
    subprocess.run(rest_of["RUN"], shell=True, check=True, env=environment, cwd=folder)

    command = [
        *json.loads(rest_of["ENTRYPOINT"]),
        *json.loads(rest_of["CMD"]),
        "--host",
        "127.0.0.1",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, env=environment, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = re.search(r"127.0.0.1:(\d+)", server.stderr.readline())[1]
            health = rest_of["HEALTHCHECK"].removeprefix("CMD").replace(rest_of["EXPOSE"], port)
            subprocess.run(json.loads(health), env=environment, check=True)
            with closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)) as connection:
                photo = (folder / "photo.jpg").read_bytes()
                connection.request("POST", "/predict", photo, {"Authorization": "Bearer s3cret"})
                assert_same_detections(json.load(connection.getresponse()), wanted)
        finally:
            server.terminate()
    assert server.returncode == 0
