"""Takes the source, the version and the licence from the checkout that this folder lies in."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).resolve().parent
ROOT = HERE / "checkout" if (HERE / "checkout").is_dir() else HERE.parent  # an sdist holds a copy
PACKAGE = ROOT / "src" / "teamdetr"


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = runpy.run_path(str(PACKAGE / "version.py"))["__version__"] + "+runtime"


class Source(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        licences = {str(ROOT / name): name for name in ("LICENSE", "NOTICE")}
        if self.target_name == "sdist":
            parts = {str(PACKAGE): "src/teamdetr", **licences}
            build_data["force_include"] |= {source: f"checkout/{name}" for source, name in parts.items()}
        else:
            build_data["force_include"][str(PACKAGE)] = "teamdetr"
            build_data["extra_metadata"] |= licences
