"""The page in headless Chromium, from a file, with nothing beside it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from teamdetr.detection.report import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900"
)
LISTEN = """<script>
const faults = [];
for (const kind of ["error", "securitypolicyviolation"])
  addEventListener(kind, (event) => faults.push(event.message || event.blockedURI || kind), true);
</script>"""
PROBE = """<script>addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const table = document.querySelector("#scores table");
  const column = (index) => [...table.tBodies[0].rows].map((row) => row.cells[index].textContent);
  const seen = {
    classes: column(0),
    notes: all(".note").map((note) => note.textContent),
    tips: all(".picture title").map((tip) => tip.textContent),
    scripts: document.scripts.length,
    addresses: all("[src], [href]").map((e) => (e.getAttribute("src") ?? e.getAttribute("href")).slice(0, 5)),
    deadLinks: all("a").filter((link) => !document.getElementById(link.hash.slice(1))).length,
    decodedWidths: all("img").map((image) => image.naturalWidth),
    heights: all(".picture").map((picture) => picture.offsetHeight),
    captions: all("figure").map((figure) => figure.querySelector("figcaption").innerText),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  };
  table.tHead.rows[0].cells[1].click();
  table.tHead.rows[0].cells[1].click();
  seen.objects = column(1).map(Number);
  document.querySelector(".picture").click();
  seen.enlarged = document.querySelector("dialog[open] > *")?.getBoundingClientRect().width;
  document.body.textContent = JSON.stringify({ ...seen, faults });
});</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory, make_model, data):
    folder = tmp_path_factory.mktemp("browser")
    page = write_report(make_model("team-nano"), data, folder / "report", device="cpu")
    text = page.read_text(encoding="utf-8").replace("<title>", LISTEN + "<title>", 1)
    (folder / "alone.html").write_text(text.replace("</body>", PROBE + "</body>"), encoding="utf-8")
    command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium does not start as root otherwise
        command.append("--no-sandbox")
    command += ["--dump-dom", (folder / "alone.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))


def test_the_page_loads_whole_with_no_other_file(seen):
    assert seen["faults"] == []
    assert all(address == "data:" or address.startswith("#") for address in seen["addresses"])
    assert len(seen["decodedWidths"]) == 7
    assert min(seen["decodedWidths"]) > 300
    assert min(seen["heights"]) > 100
    assert (seen["overflow"], seen["deadLinks"]) == (0, 0)
    assert all(caption.endswith(".") for caption in seen["captions"])


def test_names_appear_as_text(seen, names, file_stem):
    assert sorted(seen["classes"]) == sorted(names)
    assert all(note.startswith(file_stem) for note in seen["notes"])
    assert all(any(tip.startswith(name) for tip in seen["tips"]) for name in names)
    assert seen["scripts"] == 3  # the page's own and this test's two


def test_tables_sort_and_figures_enlarge(seen):
    assert seen["objects"] == sorted(seen["objects"], reverse=True)
    assert len(set(seen["objects"])) > 1
    assert seen["enlarged"] > 1000
