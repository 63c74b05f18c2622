import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_equation_points_to_code_that_exists():
    rules, index = (ROOT / "docs/method.md").read_text(encoding="utf-8").split("## Where the code is")
    rows = re.findall(r"^\| `(\S+\.py)` \| (.+) \|$", index, re.MULTILINE)
    assert len(rows) > 15
    for file, names in rows:
        source = (ROOT / "src/teamdetr" / file).read_text(encoding="utf-8")
        for name in re.findall(r"`(\w+)`", names):
            uses = re.findall(rf"`{name}(?:\.(\w+))?`", rules)
            assert uses, name
            for defined in filter(None, (name, *uses)):
                assert re.search(rf"(def|class) {defined}\b|^ *{defined}: ", source, re.MULTILINE), defined
