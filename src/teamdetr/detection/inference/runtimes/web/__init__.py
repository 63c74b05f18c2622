"""A static site that detects in the browser: an end-to-end ONNX graph, a page, and onnxruntime-web."""

import json
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from pathlib import Path

from teamdetr.console import log
from teamdetr.detection.inference.runtimes.onnx import OnnxRuntime
from teamdetr.detection.storage.export_layout import Description
from teamdetr.errors import InputError, TeamDetrError

PACKAGE = "onnxruntime-web@1.31.1"
SHARED = Path(__file__).with_name("shared")  # also serve's page finds these files, under shared/
_PAGE = Path(__file__).with_name("page")

# Some hosts give .mjs files a type that browsers will not run.
_FROM_PACKAGE = {
    "onnxruntime/ort.js": "package/dist/ort.wasm.bundle.min.mjs",
    "onnxruntime/ort.wasm": "package/dist/ort-wasm-simd-threaded.wasm",
    "onnxruntime/package.json": "package/package.json",  # its version, authors and licence
}
_WITHOUT_NPM = f"Or run 'npm pack {PACKAGE}' on another machine, and give its file as --web-runtime."


class Web(OnnxRuntime):
    """Here, the folder's graph runs like any other ONNX file."""

    is_site = True

    @classmethod
    def site_files(cls, description: Description, package: Path | None) -> dict[str, bytes]:
        if description.preprocessing.tile:
            raise InputError("This model was trained on tiles, and a web page cuts none. Use teamdetr serve.")
        about = {
            "name": description.name,
            "classes": description.names,
            "layouts": description.layouts,
            "threshold": description.threshold,
            "size": description.preprocessing.size,
            "decodedAtLeast": description.preprocessing.least_decoded_size,
        }
        site = {"model.json": json.dumps(about).encode()}
        site |= {file.name: file.read_bytes() for file in _PAGE.iterdir()}
        site |= {f"shared/{file.name}": file.read_bytes() for file in SHARED.iterdir()}
        with tempfile.TemporaryDirectory() as scratch:
            return site | _unpack(package or _fetch(Path(scratch)))


def _fetch(folder: Path) -> Path:
    """Through the user's own npm, which knows their registry, checks the file and caches it."""
    npm = shutil.which("npm")
    if npm is None:
        raise InputError(
            f"The page needs onnxruntime-web, which npm fetches. Install Node.js. {_WITHOUT_NPM}"
        )
    log.info(f"Fetching {PACKAGE} with npm.")
    command = [npm, "pack", PACKAGE, "--ignore-scripts", "--prefer-offline", "--loglevel=error"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0]
        raise TeamDetrError(f"npm could not fetch {PACKAGE} ({cause}). Check the network. {_WITHOUT_NPM}")
    return next(folder.glob("*.tgz"))


def _unpack(package: Path) -> dict[str, bytes]:
    try:
        with tarfile.open(package) as archive:
            members = {name: archive.extractfile(member) for name, member in _FROM_PACKAGE.items()}
            return {name: file.read() for name, file in members.items()}  # type: ignore[union-attr]
    except (OSError, EOFError, KeyError, AttributeError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{package}: is not the file that 'npm pack {PACKAGE}' writes.") from error
