"""Opening the large published models, OWL-ViT and SAM, through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from teamdetr.console import log
from teamdetr.extras import require
from teamdetr.pretrained.weights import DownloadError, fetch

_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")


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


def fetch_tokenizer(name: str) -> None:
    """Fetch those of a hub model's tokenizer files that the cache neither has nor knows to be absent.

    transformers takes a file that an interrupted download left out for one that the model does not have,
    and builds a tokenizer that knows no word.
    """
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir() or isinstance(try_to_load_from_cache(name, "tokenizer.json"), str):
        return
    for file in _TOKENIZER_FILES:
        if try_to_load_from_cache(name, file) is None:
            try:
                fetch(name, file)
            except DownloadError as error:
                if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
                    raise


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
