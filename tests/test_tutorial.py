"""The tutorial, followed as it is written, but with no installing and with shorter training."""

import re
import shlex
from pathlib import Path

import pytest

from tests.detection import quick
from tests.example_files import MAKERS

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_every_command_works_and_writes_the_files_that_the_page_names(run_cli, tmp_path, monkeypatch):
    def made(name):
        if not (tmp_path / name).exists():
            MAKERS[name](tmp_path / name, made)
        return tmp_path / name

    monkeypatch.chdir(tmp_path)
    made("clip.mp4")  # and the photographs that it is made of
    made("scenes").rename("my-dataset")
    printed = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, {})
        for line in re.findall(r"^teamdetr (.+)", code, re.MULTILINE):
            words = shlex.split(re.sub(r"--minutes \d+", "--epochs 1", line), comments=True)
            tiny = quick.as_flags(quick.NANO | {"report": "--weights" not in words})
            status, out, err = run_cli(*words, *(tiny if words[0] == "train" else ()))
            assert status == 0, f"{line}\n{err}"
            printed.append(out)

    assert "Next step" in Path("runs/first/report/index.html").read_text(encoding="utf-8")
    assert {"detections.jsonl", "photo.jpg", "clip.mp4"} <= {path.name for path in Path("found").iterdir()}
    assert re.search("second.* first", printed[-2].splitlines()[-1])
    assert printed[-1].splitlines()[-1].split()[5] == "first"  # the parent
