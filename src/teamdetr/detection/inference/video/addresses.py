"""What the user names as a source, and how an address is shown without its secrets."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from urllib.parse import urlsplit

from teamdetr.errors import InputError
from teamdetr.files import PathLike

_SCHEMES = ("rtsp", "rtsps", "http", "https")

# Any part of a path may be a token, so only parts that are made of these words and a short number are shown.
_WORDS = (
    "api|axis|bin|cam|camera|cgi|ch|channels?|feed|h26[45]|live|main|media|mjpe?g|onvif|preview|profile|"
    "realmonitor|stream|streaming|sub|videos?"
)
_PLAIN_PATH = re.compile(
    rf"(?i)(/(({_WORDS})[-_.]?){{0,4}}([0-9]{{1,3}})?(\.(mp4|mjpe?g|ts|flv|sdp|amp|cgi))?(?=[/?#]|\Z))*"
)


@dataclass(frozen=True)
class Stream:
    """A camera's number or a URL. As text it shows no password and no token."""

    address: int | str = field(repr=False)
    number: int = 1  # among the addresses of one job that are shown alike

    def __str__(self) -> str:
        if isinstance(self.address, int):
            return f"camera {self.address}"
        shown = _without_secrets(self.address)
        return shown if self.number == 1 else f"{shown} ({self.number})"

    @property
    def stem(self) -> str:
        """For the names of output files."""
        return f"camera-{self.address}" if isinstance(self.address, int) else "stream"


Source = Path | Stream


def to_source(given: PathLike | int | Stream) -> Source:
    """A file or folder that exists; or else a camera's number or a URL."""
    if isinstance(given, Stream):
        return given
    if not isinstance(given, str | os.PathLike | Integral):
        raise InputError(f"A source is a path, a camera's number or a URL; got {type(given).__name__}.")
    text = str(given) if isinstance(given, Integral) else os.fspath(given)  # type: ignore[arg-type]
    if not isinstance(given, Integral) and os.path.exists(text):  # noqa: PTH110 (this one never raises)
        return Path(text)
    if re.fullmatch("[0-9]{1,3}", text) and not isinstance(given, os.PathLike):
        return Stream(int(text))
    scheme, separator, rest = text.strip().partition("://")
    if not separator:
        shown = _without_secrets(text) if ":" in text[2:] else text
        raise InputError(f"{shown}: there is no such file or folder.")
    stream = Stream(f"{scheme.lower()}://{rest}")
    if scheme.lower() not in _SCHEMES:
        raise InputError(f"{stream}: a stream's address begins with rtsp://, rtsps://, http:// or https://.")
    with suppress(ValueError):
        if (parts := urlsplit(text.strip())).hostname and parts.port != 0 and rest.isprintable():
            return stream
    raise InputError(
        f"{stream}: the address has no usable host and port. "
        "In a password, write / as %2F, ? as %3F, # as %23 and [ as %5B."
    )


def told_apart(streams: Iterable[Stream]) -> list[Stream]:
    """Numbers those that look alike once their secrets are hidden."""
    seen: Counter[str] = Counter()
    numbered = []
    for stream in streams:
        seen[str(stream)] += 1
        numbered.append(replace(stream, number=seen[str(stream)]))
    return numbered


def _without_secrets(url: str) -> str:
    """The scheme, the host, and the path as far as it is plain."""
    scheme = match[0] if (match := re.match(r"\w+:/+", url)) else ""
    login, at, rest = url.removeprefix(scheme).rpartition("@")
    if re.search("[/?#]", login):  # either a password holds one of these, or a path holds an @
        return f"{scheme}***"
    host = re.split("[/?#]", rest)[0]
    path = rest.removeprefix(host)
    plain = match[0] if (match := _PLAIN_PATH.match(path)) else ""
    hidden = path.removeprefix(plain)
    return f"{scheme}{'***@' if at else ''}{host}{plain}{f'{hidden[0]}***' if hidden else ''}"
