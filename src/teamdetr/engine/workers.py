"""``--processes N``: N fresh interpreters on this machine, and a caller that watches over them.

They do not import the caller's script, so it needs no ``__main__`` guard. They talk through files in a
private folder, the mailbox, which works alike on every system: the caller's lock, its request to stop,
their reports.
"""

import gc
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from teamdetr.console import log
from teamdetr.engine.folder import RunFolder
from teamdetr.engine.interrupts import SIGNALS, Interrupted, StopRequest
from teamdetr.engine.job import Finished, Job
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import read_json, write_json
from teamdetr.runtime.clock import Clock

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5.0  # after one worker has failed, for the others to end by themselves
_START = "import sys; sys.path[:] = sys.argv[2:]; from teamdetr.engine.workers import work; work(sys.argv[1])"


def run_in_workers(
    count: int, job: Job[Any], given: dict[str, Any], path: Path | None, resumes: bool, clock: Clock
) -> Finished:
    if job.callbacks or isinstance(job.build, partial):
        raise InputError(
            "Callbacks, a transform or a Dataset in memory cannot be passed to other processes. Leave out "
            "processes, and start your script with torchrun --nproc-per-node N."
        )
    is_unnamed = path is None
    path = path or RunFolder.new().path
    arguments = {
        "job": {"command": job.command, "movable": job.movable, "files": job.files},
        "settings": _importable_name(job.settings),
        "build": _importable_name(job.build),
        "given": given,
        "path": str(path),
        "resumes": resumes,
        "clock_started": time.time() - clock.seconds(),
        "log_level": log.level,
    }
    stop, workers = StopRequest(), []
    with tempfile.TemporaryDirectory(prefix="teamdetr-", ignore_cleanup_errors=True) as name:
        mailbox = Path(name)
        write_json(mailbox / "arguments.json", arguments)
        with FileLock(mailbox / "caller.lock"), stop.listening():
            try:
                for rank in range(count):
                    command = [sys.executable, "-c", _START, name, *sys.path]
                    workers.append(subprocess.Popen(command, env=_environment(rank, count)))
                statuses = _wait(workers, mailbox, stop)
            finally:
                for worker in workers:
                    worker.kill()
                    worker.wait()
        files = [mailbox / f"{rank}.json" for rank in range(count)]
        reports = [read_json(file) if file.exists() else None for file in files]
    if reports[0] and "best" in reports[0]:
        return Finished(folder=path, best=reports[0]["best"], is_first=True)
    if is_unnamed:
        with suppress(OSError):
            path.rmdir()  # only if the workers left it empty
    how_to_resume = f"\nTo continue: {job.resume_command(path)}" if RunFolder(path).config.exists() else ""
    raise _failure(statuses, reports, how_to_resume)


def _importable_name(thing: Any) -> str:
    name = f"{thing.__module__}:{thing.__qualname__}"
    if name.startswith("__main__:") or "<" in name:
        raise InputError(f"Other processes cannot import {name}. Define it at the top level of a module.")
    return name


def _environment(rank: int, count: int) -> dict[str, str]:
    """The variables that torchrun would set. Nothing needs to listen beyond this machine."""
    loopback = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return {**loopback.get(sys.platform, {}), **os.environ, **{key: str(n) for key, n in numbers.items()}}


def _wait(workers: list[subprocess.Popen[bytes]], mailbox: Path, stop: StopRequest) -> list[int | None]:
    """Each worker's exit status; None for one that was still waiting for another that had failed."""
    deadline = float("inf")
    while None in (statuses := [worker.poll() for worker in workers]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if stop.signal_number and not (mailbox / "stop.json").exists():
            write_json(mailbox / "stop.json", stop.signal_number)
        time.sleep(_POLL_SECONDS)
    return statuses


def _failure(statuses: list[int | None], reports: list[Any], how_to_resume: str) -> TeamDetrError:
    """The cause, rather than the others' complaints that a process has gone."""
    causes = [report for report in reports if report and "error" in report and not report["is_secondary"]]
    vanished = [(rank, status) for rank, status in enumerate(statuses) if status and not reports[rank]]
    if vanished and not causes:
        rank, status = vanished[0]
        how = f"was killed by signal {-status}, perhaps for lack of memory" if status < 0 else "has failed"
        return TeamDetrError(f"Process {rank} of {len(statuses)} {how}, so the run has ended.{how_to_resume}")
    report = (causes or [report for report in reports if report and "error" in report])[0]
    if report["status"] > 128:
        return Interrupted(report["error"], report["status"] - 128)
    return (InputError if report["status"] == InputError.exit_status else TeamDetrError)(report["error"])


def work(mailbox_name: str) -> None:
    """The whole life of a worker."""
    mailbox, stop = Path(mailbox_name), StopRequest()
    for number in SIGNALS:
        signal.signal(number, lambda received, _: setattr(stop, "signal_number", received))
    threading.Thread(target=_follow_caller, args=(mailbox, stop), daemon=True).start()
    arguments, report = read_json(mailbox / "arguments.json"), mailbox / f"{os.environ['RANK']}.json"
    clock = Clock(time.time() - arguments["clock_started"])
    log.setLevel(arguments["log_level"])

    import torch

    from teamdetr.engine.processes import LostProcessError
    from teamdetr.engine.session import TrainingSession
    from teamdetr.runtime.cpu import limit_threads

    gc.freeze()  # or leaving would take a second, spent looking for garbage among PyTorch's modules
    limit_threads()
    torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ["WORLD_SIZE"])))
    job = Job(
        command=arguments["job"]["command"],
        movable=tuple(arguments["job"]["movable"]),
        files=tuple(arguments["job"]["files"]),
        settings=pkgutil.resolve_name(arguments["settings"]),
        build=pkgutil.resolve_name(arguments["build"]),
    )
    session = TrainingSession(job, arguments["given"], Path(arguments["path"]), arguments["resumes"], clock)
    try:
        finished = session.run(f"file://{(mailbox / 'rendezvous').as_posix()}", stop)
    except TeamDetrError as error:
        is_secondary = isinstance(error, LostProcessError)
        write_json(report, {"error": str(error), "status": error.exit_status, "is_secondary": is_secondary})
        sys.exit(error.exit_status)
    write_json(report, {"best": finished.best})


def _follow_caller(mailbox: Path, stop: StopRequest) -> None:
    """Pass on the caller's request to stop, and end with the caller, even if it is killed."""
    lock = FileLock(mailbox / "caller.lock")
    while True:
        try:
            lock.acquire(timeout=_POLL_SECONDS, poll_interval=_POLL_SECONDS)
            shutil.rmtree(mailbox, ignore_errors=True)
            os._exit(1)
        except Timeout:
            if not stop.signal_number and (mailbox / "stop.json").exists():
                stop.signal_number = read_json(mailbox / "stop.json")
