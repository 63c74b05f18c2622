import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_each_equation_points_to_code_that_exists():
    page = (DOCS / "method.md").read_text(encoding="utf-8")
    files = dict(re.findall(r"^\[(\w+)\]: (\S+)$", page, re.MULTILINE))
    links = re.findall(r"\[`(?:\w+\.)?(\w+)`\]\[(\w+)\]", page)
    assert {label for _, label in links} == set(files)
    for name, label in links:
        source = (DOCS / files[label]).read_text(encoding="utf-8")
        assert re.search(rf"(def|class) {name}\b|^ *{name}: ", source, re.MULTILINE), name
