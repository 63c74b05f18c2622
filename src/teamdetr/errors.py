"""The errors that the package raises on purpose."""

import difflib
from collections.abc import Iterable


class TeamDetrError(Exception):
    """A failure with a message meant for the user. The command prints it and exits with ``exit_status``.

    >>> try:
    ...     teamdetr.train("no-such-folder")
    ... except TeamDetrError as error:
    ...     print(error.exit_status, error)
    2 no-such-folder: there is no such file or folder...
    """

    exit_status = 1


class InputError(TeamDetrError, ValueError):
    """A file, name or setting that cannot be used. The message says where, what was found and what to do.

    >>> teamdetr.Detector.load("runs/missing")
    Traceback (most recent call last):
    teamdetr.errors.InputError: runs/missing: there is no such file or folder...
    """

    exit_status = 2


class FileInUseError(TeamDetrError):
    """A file cannot be replaced, because another program holds it open, as Windows lets it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the ``known`` names, or lists them if none is near."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
