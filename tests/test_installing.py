"""The package works once installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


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

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert str(site) in python("-c", "import teamdetr; print(teamdetr.__file__)")
    assert "On test scenes: AP" in python("-m", "teamdetr", "demo", "--minutes", "0.1")
    assert (tmp_path / "runs" / "demo" / "run" / "report" / "index.html").is_file()
