"""The report. Trials run in other processes, so that it is complete even if a library crashes or hangs."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from teamdetr.console import log, one_line
from teamdetr.detection.doctor import trials
from teamdetr.files import PathLike
from teamdetr.runtime import check_device_name
from teamdetr.runtime.cores import usable_cores
from teamdetr.version import __version__

_NOT_FOR_USERS = ("all", "dev", "docs")  # extras
_SECONDS = 300  # for a group of trials; a first import under a virus scanner can take minutes
_LINES_OF_A_CRASH = 12


def diagnose(device: str = "auto", model: PathLike | None = None) -> dict[str, Any]:
    """What ``doctor --json`` prints: the ``system``, ``packages``, ``missing_extras`` and ``checks``.

    It trains a detector on ``device`` for a few steps, and predicts with it and with ``model``, if that is
    given. ``ok`` is False if a check failed. Nothing is downloaded but ``model``, and nothing is kept.

    >>> teamdetr.diagnose("cpu")["ok"]  # doctest: +SKIP
    True
    """
    check_device_name(device)
    packages, missing_extras = _packages()
    checks = []
    for group, functions in trials.GROUPS.items():
        if model is not None or group != "model":
            log.info(f"Trying {', '.join(functions)}")
            checks += _run(group, device, os.fspath(model or ""))
    return {
        "system": {
            "teamdetr": __version__,
            "python": f"{platform.python_implementation()} {platform.python_version()}",
            "platform": platform.platform(),
            "machine": platform.machine(),
            "cores": usable_cores(),
        },
        "packages": packages,
        "missing_extras": missing_extras,
        "checks": checks,
        "ok": all(check["status"] != "failed" for check in checks),
    }


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    yield "teamdetr {teamdetr}, {python}".format(**report["system"])
    yield "{platform} ({machine}), usable cores: {cores}".format(**report["system"])
    versions = (f"{name} {version or 'MISSING'}" for name, version in report["packages"].items())
    yield f"\nPackages: {', '.join(versions) or 'unknown, since teamdetr was not installed by pip'}"
    for extra, names in report["missing_extras"].items():
        yield f"The extra [{extra}] is not installed; it lacks {', '.join(names)}."
    yield ""
    for check in report["checks"]:
        first, *more = check["detail"].split("\n")
        yield one_line(f"{check['status']:8}{check['name']}: {first}")
        yield from (one_line(f"        {line}") for line in more)


def _packages() -> tuple[dict[str, str | None], dict[str, list[str]]]:
    """The version of each requirement, and what each extra lacks. Nothing is imported for it."""
    versions: dict[str, str | None] = {}
    missing: dict[str, list[str]] = defaultdict(list)
    for requirement in (_version("teamdetr") and metadata.requires("teamdetr")) or ():
        name = re.split(r"[^\w.-]", requirement)[0]
        extra = match[1] if (match := re.search(r"extra == .([\w-]+)", requirement)) else None
        if extra in _NOT_FOR_USERS or name == "teamdetr":
            continue
        version = _version(name)
        if version or not extra:
            versions[name] = version
        elif name not in missing[extra]:
            missing[extra].append(name)
    return dict(sorted(versions.items())), dict(missing)


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _run(group: str, device: str, model: str) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="teamdetr-doctor-", ignore_cleanup_errors=True) as folder:
        process = subprocess.run(
            [sys.executable, "-m", trials.__name__, group, device, model, folder, str(_SECONDS)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"TEAMDETR_CACHE": folder, "PYTHONIOENCODING": "utf-8"},
        )
        results = Path(folder, trials.RESULTS_FILE)
        checks = list(map(json.loads, results.read_bytes().splitlines())) if results.exists() else []
    unfinished = list(trials.GROUPS[group])[len(checks) :]
    if unfinished:
        # faulthandler names the signal or the timeout, and then the line that was running.
        trace = re.split(r"(?m)^(?=Fatal Python error|Windows fatal exception|Timeout \()", process.stderr)
        lines = trace[-1].splitlines()
        lines = lines[:_LINES_OF_A_CRASH] if len(trace) > 1 else lines[-_LINES_OF_A_CRASH:]
        detail = "\n".join([f"the process ended with status {process.returncode}", *filter(None, lines)])
        checks.append({"name": unfinished[0], "status": "failed", "detail": detail})
        checks += [{"name": name, "status": "skipped", "detail": "not reached"} for name in unfinished[1:]]
    home = os.path.expanduser(f"~{os.sep}")  # noqa: PTH111 (Path's can raise)
    return [check | {"detail": check["detail"].replace(home, f"~{os.sep}")} for check in checks]
