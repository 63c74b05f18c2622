"""The package works once installed: away from the checkout, and with the oldest libraries that it allows."""

import os
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# What is installed at its lowest versions, the tools that its tests need, and patterns for those tests.
LOWEST = [
    (
        ".",
        "hypothesis markdown-it-py psutil pycocotools pytest",
        "cli test_files.py test_weights.py test_yaml_files.py engine/test_runs.py "
        "detection/test_[ehs]*.py detection/data/test_images.py detection/predicting/test_api.py "
        "detection/report/test_writing.py detection/models/test_backbone.py",
    ),
    (
        ".[all]",
        "httpx hypothesis motmetrics playwright pycocotools pytest supervision trackers",
        "text/test_parts.py pointclouds/test_formats.py engine/test_runs.py web/**/test_[ar]*.py "
        "detection/predicting/test_video.py detection/predicting/test_track.py detection/export "
        "detection/labelling/test_zero_shot.py detection/labelling/test_outlines.py",
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(origin, tmp_path):
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
        source = next(tmp_path.glob("*.whl"))
    elif shutil.which("git") and (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git and a clone")
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source], check=True
    )

    package = ROOT / "src" / "teamdetr"
    for path in package.rglob("*.*"):  # web pages, templates and weights as well as code
        assert "__pycache__" in path.parts or (site / "teamdetr" / path.relative_to(package)).exists()

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert str(site) in python("-c", "import teamdetr; print(teamdetr.__file__)")
    assert "On test scenes: AP" in python("-m", "teamdetr", "demo", "--minutes", "0.1")
    assert (tmp_path / "runs" / "demo" / "run" / "report" / "index.html").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(("wanted", "tools", "tests"), LOWEST, ids=["core", "extras"])
def test_the_lowest_versions_work(tmp_path, wanted, tools, tests):
    """The core is tried alone as well, since the extras' own requirements raise some of its libraries."""
    found = [sorted(ROOT.glob(f"tests/{pattern}")) for pattern in tests.split()]
    assert all(found), "a test has moved"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = tmp_path / ("Scripts" if os.name == "nt" else "bin") / "python"
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
    subprocess.run([*install, "--resolution", "lowest-direct", "--editable", wanted], cwd=ROOT, check=True)
    subprocess.run([*install, *tools.split()], check=True)
    subprocess.run([python, "-m", "pytest", "-q", "--tb=short", *chain(*found)], cwd=ROOT, check=True)
