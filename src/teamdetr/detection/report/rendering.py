"""The templates. Whatever is put into one is escaped, so users' text stays text."""

import base64
import unicodedata
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup


def printable(text: str) -> str:
    """Without what XML forbids or a reader cannot see: control characters and undecodable bytes."""
    return "".join(
        "\ufffd" if unicodedata.category(letter) in ("Cc", "Cs") or letter in "\ufffe\uffff" else letter
        for letter in text
    )


def data_url(data: bytes, media_type: str) -> Markup:
    return Markup(f"data:{media_type};base64,{base64.b64encode(data).decode()}")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _finalise(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 2)
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("teamdetr.detection.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalise,
        trim_blocks=True,
        lstrip_blocks=True,
    )
