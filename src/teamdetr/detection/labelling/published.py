"""Opening the large published models, OWL-ViT and SAM, through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from teamdetr.console import log
from teamdetr.extras import require
from teamdetr.pretrained.weights import DownloadError


def from_pretrained(kind: str, name: str) -> Any:
    """transformers' class ``kind``, from a hub name or a folder. What is cached needs no network."""
    transformers = require("transformers", "label")
    load = getattr(transformers, kind).from_pretrained
    with _quiet(transformers.logging):
        with suppress(Exception):
            return load(name, local_files_only=True, trust_remote_code=False)
        _announce(name)
        try:
            return load(name, trust_remote_code=False)
        except Exception as error:  # the errors share no base: HTTP, sockets, names, damaged files
            reason = str(error).strip().partition("\n")[0]
            raise DownloadError(f"'{name}' could not be downloaded or opened. {reason}") from error


@cache  # a model comes in several parts
def _announce(name: str) -> None:
    log.info(f"Fetching {name}, which is then kept in the Hugging Face cache.")


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
