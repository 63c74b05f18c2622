"""Settings are nested frozen dataclasses. What the user changes is a nested dict: the overrides.

``collect`` checks and merges what the user gave. ``build`` lays that over a class's defaults, and
``override`` over settings that exist already, such as defaults derived from the data.

A field's ``metadata`` may hold ``excludes``, a neighbour that it clears. A class's ``MIGRATIONS`` bring
its files of earlier versions up to date.
"""

import dataclasses
import difflib
import math
import numbers
import os
import reprlib
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from teamdetr.errors import InputError, suggest
from teamdetr.stored import Format
from teamdetr.yaml_files import parse_yaml, read_yaml

Settings = TypeVar("Settings")
Overrides = dict[str, Any]

_TRUTH = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def collect(
    kind: type,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    assignments: Sequence[str] | Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
) -> Overrides:
    """The user's overrides for the dataclass ``kind``, with keys and types checked. Later sources win.

    ``config`` is a YAML file. ``assignments`` are texts like ``"train.lr=1e-4"``, or a mapping. ``flags``
    maps dotted keys to the values of command-line options or keywords, where None means "not given".
    """
    if isinstance(config, str | os.PathLike):
        first = _stored(kind, read_yaml(Path(config)), str(config))
    elif isinstance(config, Mapping) and "format_version" in config:
        first = _stored(kind, config, "config")
    else:
        first = _checked(kind, config or {})
    if isinstance(assignments, Mapping):
        assigned = [_checked(kind, assignments)]
    else:
        texts = [assignments] if isinstance(assignments, str) else assignments or ()
        assigned = [_assignment(kind, text) for text in texts]
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    return merge(first, *assigned, _checked(kind, given))


def file_format(kind: type) -> Format:
    """Of a YAML file with these settings."""
    return Format("settings", {}, getattr(kind, "MIGRATIONS", ()))


def _stored(kind: type, document: Any, source: str) -> Overrides:
    """A file that states no version has the first."""
    if isinstance(document, Mapping):
        document = file_format(kind).read({"format_version": 1, **document}, source)
    return _checked(kind, {} if document is None else document, source=f"{source}: ")


def merge(*layers: Mapping[str, Any]) -> Overrides:
    """Nested dicts laid over one another, the last on top. None of them is changed."""
    merged: Overrides = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                below = merged.get(key)
                merged[key] = merge(below if isinstance(below, dict) else {}, value)
            else:
                merged[key] = value
    return merged


def build(kind: type[Settings], *layers: Mapping[str, Any], section: str = "") -> Settings:
    """A ``kind`` from its defaults and the layers of overrides. Errors name keys within ``section``."""
    prefix = f"{section}." if section else ""
    values = merge(*(_checked(kind, layer, prefix=prefix) for layer in layers))
    return _construct(kind, None, values, prefix)


def override(settings: Settings, *layers: Mapping[str, Any], section: str = "") -> Settings:
    """A copy of ``settings`` with the layers of overrides laid over it."""
    return build(type(settings), to_dict(settings), *layers, section=section)


def to_dict(settings: Any) -> Any:
    """Settings as plain YAML and JSON values, which ``build`` accepts again."""
    if dataclasses.is_dataclass(settings):
        return {f.name: to_dict(getattr(settings, f.name)) for f in dataclasses.fields(settings) if f.init}
    if isinstance(settings, Mapping):
        return {key: to_dict(value) for key, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [to_dict(value) for value in settings]
    if hasattr(settings, "tolist"):  # NumPy's numbers and arrays
        return settings.tolist()
    return os.fspath(settings) if isinstance(settings, os.PathLike) else settings


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested dict as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _assignment(kind: type, text: str) -> Overrides:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set {text}: write KEY=VALUE, for example --set train.lr=1e-4.")
    try:
        parsed = parse_yaml(value, f"--set {key}")
        return _checked(kind, {key: parsed})
    except InputError as error:
        try:  # a setting that takes text takes it as typed, though it looks like a number or is not YAML
            return _checked(kind, {key: value})
        except InputError:
            raise error from None


def _fields(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def _section(hint: Any) -> Any:
    """The dataclass that a type hint allows, if any."""
    return next((option for option in _options(hint) if dataclasses.is_dataclass(option)), None)


def _all_keys(kind: Any, prefix: str) -> Iterator[str]:
    for name, hint in _fields(kind).items():
        yield prefix + name
        if section := _section(hint):
            yield from _all_keys(section, f"{prefix}{name}.")


def _undotted(values: Mapping[Any, Any]) -> Overrides:
    layers = []
    for key, value in values.items():
        head, dot, rest = str(key).partition(".")
        layers.append({head: {rest: value} if dot else value})
    return merge(*layers)


def _checked(kind: type, values: Any, source: str = "", prefix: str = "") -> Overrides:
    """``values`` as nested overrides of the right types."""

    def unknown(key: str, neighbours: list[str]) -> InputError:
        known = list(_all_keys(kind, prefix))
        last = key.rpartition(".")[2].replace("-", "_").lower()
        for keys, cutoff in ((neighbours, 0.85), (known, 0.85), (neighbours, 0.6), (known, 0.7)):
            by_last = {name.rpartition(".")[2]: name for name in reversed(keys)}
            if near := difflib.get_close_matches(last, by_last, n=1, cutoff=cutoff):
                return InputError(f"{source}'{key}' is not a setting. Did you mean '{by_last[near[0]]}'?")
        return InputError(f"{source}'{key}' is not a setting. Choose from: {', '.join(neighbours)}.")

    def check(section: Any, given: Any, path: str) -> Overrides:
        hints = _fields(section)
        if not isinstance(given, Mapping):
            what = f"'{path[:-1]}' is a section and" if path else "the file"
            raise InputError(
                f"{source}{what} must hold 'key: value' pairs; got {reprlib.repr(given)}. "
                f"Its keys are {', '.join(hints)}."
            )
        checked: Overrides = {}
        for name, value in _undotted(given).items():
            if name not in hints:
                raise unknown(path + name, [path + other for other in hints])
            inner = _section(hints[name])
            if inner and value is None and type(None) not in _options(hints[name]):
                continue  # a heading with nothing under it
            if inner and value is not None:
                checked[name] = check(inner, to_dict(value), f"{path}{name}.")
                continue
            try:
                checked[name] = _convert(hints[name], value, path + name)
            except _MismatchError:
                raise InputError(source + _mismatch(hints[name], value, path + name)) from None
        for field in dataclasses.fields(section):
            # Of two settings that exclude each other, the one in the upper layer wins.
            if "excludes" in field.metadata and checked.get(field.name) is not None:
                checked.setdefault(field.metadata["excludes"], None)
        return checked

    return check(kind, values, prefix)


class _MismatchError(Exception):
    """A value does not have the type of its setting."""


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint in (int, float) and isinstance(value, str):  # a number in quotes
        with suppress(ValueError):
            value = float(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if len(options := _options(hint)) > 1:
        for option in options:
            try:
                return _convert(option, value, key)
            except _MismatchError:
                continue
    elif hint is Any:
        return _undotted(value) if isinstance(value, Mapping) else to_dict(value)
    elif origin is Literal:
        if any(value == choice and type(value) is type(choice) for choice in arguments):
            return value
    elif hint is type(None):
        if value is None or value in ("none", "None"):
            return None
    elif hint is bool:
        if (word := str(value).lower()) in _TRUTH:
            return _TRUTH[word]
    elif hint is int:
        if is_number and abs(value) < 2**63 and value == int(value):
            return int(value)
    elif hint is float:
        if is_number and not math.isnan(value):
            return float(value)
    elif hint in (str, Path):
        if isinstance(value, str | os.PathLike):
            return hint(os.fspath(value))
    elif origin in (tuple, list, Sequence):
        if isinstance(value, list | tuple):
            any_length = origin is not tuple or arguments[-1] is ...
            hints = arguments[:1] * len(value) if any_length else arguments
            if len(hints) == len(value):
                items = [_convert(item_hint, item, key) for item_hint, item in zip(hints, value, strict=True)]
                return items if origin is list else tuple(items)
    elif origin in (dict, Mapping):
        if isinstance(value, Mapping):
            pairs = _undotted(value) if arguments[1] is Any else value
            return {name: _convert(arguments[1], item, f"{key}.{name}") for name, item in pairs.items()}
    elif dataclasses.is_dataclass(hint):  # within a list
        if value is not None:
            return build(hint, to_dict(value), section=key)  # type: ignore[arg-type]
    else:
        raise TypeError(f"{key}: a setting cannot have the type {hint}.")
    raise _MismatchError


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if len(options := _options(hint)) > 1:
        distinct = [option for option in options if not (option is int and float in options)]
        return " or ".join(map(_describe, distinct))
    if origin is Literal:
        return " or ".join(repr(choice) for choice in arguments)
    if origin in (tuple, list, Sequence):
        length = f" of {len(arguments)}" if origin is tuple and arguments[-1] is not ... else ""
        return f"a list{length} in [brackets], each {_describe(arguments[0])}"
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}
    return {**words, type(None): "null"}.get(origin, "'key: value' pairs")


def _mismatch(hint: Any, value: Any, key: str) -> str:
    choices = [str(c) for option in _options(hint) if get_origin(option) is Literal for c in get_args(option)]
    advice = ""
    if isinstance(value, str) and difflib.get_close_matches(value, choices):
        advice = " " + suggest(value, choices)
    elif str in _options(hint) and isinstance(value, numbers.Real):
        advice = " Put it in quotes."
    return f"'{key}' must be {_describe(hint)}; got {reprlib.repr(value)}.{advice}"


def _construct(kind: Any, defaults: Any, values: Overrides, prefix: str) -> Any:
    hints, arguments = _fields(kind), {}
    for field in (field for field in dataclasses.fields(kind) if field.init):
        if defaults is not None:
            default = getattr(defaults, field.name)
        elif field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        else:
            default = field.default
        value = values.get(field.name, default)
        if value is dataclasses.MISSING:
            raise InputError(f"'{prefix}{field.name}' has no default and must be given.")
        if isinstance(value, dict) and (section := _section(hints[field.name])):
            below = default if dataclasses.is_dataclass(default) else None
            value = _construct(section, below, value, f"{prefix}{field.name}.")
        elif isinstance(value, dict) and isinstance(default, dict):
            value = merge(default, value)
        arguments[field.name] = value
    try:
        return kind(**arguments)
    except ValueError as error:  # from __post_init__, whose messages start with the name of a field
        starts_with_field = str(error).partition(" ")[0] in hints
        where = prefix if starts_with_field or not prefix else f"{prefix[:-1]}: "
        raise InputError(f"{where}{error}") from error
