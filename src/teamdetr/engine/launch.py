"""Starting or resuming a run, in this process or in several."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from teamdetr.engine.folder import RunFolder
from teamdetr.engine.job import Finished, Job
from teamdetr.engine.workers import run_in_workers
from teamdetr.errors import InputError
from teamdetr.runtime.clock import Clock
from teamdetr.settings import build, collect, to_dict


def run(
    job: Job[Any],
    overrides: Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
    clock: Clock | None = None,
) -> Finished:
    """Train into ``out`` (by default a new folder under runs/), or continue the run in ``resume``.

    ``overrides`` change the defaults of ``job.settings``. ``clock`` has counted against ``train.minutes``
    since it was made; by default the time starts now.
    """
    clock = clock or Clock()
    if resume is not None and out is not None and Path(out).resolve() != Path(resume).resolve():
        raise InputError("A run is resumed in its own folder: give --resume or --out, not both.")
    resumes, named = resume is not None, out if resume is None else resume
    path = None if named is None else Path(named).expanduser()
    given = to_dict(collect(job.settings, overrides))
    count, announcement = 1, None
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:  # or torchrun has started the processes already
        known = job.resumed_overrides(RunFolder(path), given) if path and resumes else given
        count = build(job.settings, known).train.processes
        announcement = RunFolder(path).announced(given) if path and not resumes else None
    with announcement or nullcontext():
        if count > 1:
            return run_in_workers(count, job, given, path, resumes, clock)

        from teamdetr.engine.session import TrainingSession  # slow: a refused setting need not wait for torch

        return TrainingSession(job, given, path, resumes, clock).run()
