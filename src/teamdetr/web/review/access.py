"""The token in the page's address, which keeps out the machine's other accounts."""

import hmac
import html
import os
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from teamdetr.detection.data.cache import cache_folder
from teamdetr.web.hosting import new_token


def token_for(root: Path) -> str:
    """The same whenever this user reviews this dataset, so that an open page outlives the command."""
    file = cache_folder() / "review-secret"
    secret = new_token().encode()
    with suppress(OSError):  # without a cache, or with another account's, it lasts for this command
        file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            _write_private(file, secret)
        secret = file.read_bytes() or secret
    return hmac.new(secret, os.fsencode(root), "sha256").hexdigest()[:32]


@contextmanager
def opening(url: str, folder: Path) -> Iterator[None]:
    """Open the browser, by way of a private file in ``folder``: any account can read a command line."""
    file = folder / "open.html"
    file.unlink(missing_ok=True)
    if _has_desktop():
        link = html.escape(url)
        page = f'<meta http-equiv="refresh" content="0; url={link}"><a href="{link}">Open teamdetr review</a>'
        _write_private(file, page.encode())
        threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def _write_private(file: Path, content: bytes) -> None:
    with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)


def _has_desktop() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys())
