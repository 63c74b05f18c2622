"""YAML from strangers: plain values only, within limits, and without the surprises of YAML 1.1.

``no`` and ``1:30`` stay text, ``010`` is ten and ``1e-4`` is a number. A key given twice is refused.
"""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from teamdetr.errors import InputError
from teamdetr.files import read_text

MAX_BYTES = 2_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000  # with every alias written out

_TAG = "tag:yaml.org,2002:"
_NOTHING = {"null": r"~|null|Null|NULL|", "merge": r"<<"}
_TYPED = {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,100}",
    "float": r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.inf|\.nan",
}


def _resolvers(patterns: dict[str, str]) -> dict[Any, Any]:
    return {None: [(_TAG + name, re.compile(f"(?:{pattern})$")) for name, pattern in patterns.items()]}


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = _resolvers(_NOTHING)  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._values = 0
        self._extent: dict[yaml.Node, tuple[int, int]] = {}  # values in a node, and levels below it

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, before = self.peek_event().start_mark, self._values
        if self._depth > MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} deep", mark)
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._values += 1
            levels = max((self._extent[child][1] + 1 for child in _children(node)), default=0)
            self._extent[node] = (self._values - before, levels)
            _refuse_repeated_keys(node)
        elif node not in self._extent:
            raise _refusal("an alias refers to the value that holds it", mark)
        else:
            self._values += self._extent[node][0]
        if self._depth + self._extent[node][1] > MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} deep", mark)
        if self._values > MAX_VALUES:
            raise _refusal(f"with its aliases written out, it has more than {MAX_VALUES:,} values", mark)
        return node


class _TypedLoader(_TextLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = _resolvers(_NOTHING | _TYPED)  # type: ignore[misc]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> Any:
        # PyYAML would write some line breaks bare, and read them back as spaces.
        return super().choose_scalar_style() if self.event.value.isprintable() else '"'  # type: ignore


_TypedLoader.add_constructor(_TAG + "int", lambda _, node: int(node.value))
_Dumper.add_implicit_resolver(_TAG + "float", re.compile(f"(?:{_TYPED['float']})$"), None)  # quotes "1e4"
_Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence(_TAG + "seq", items, True))


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _refuse_repeated_keys(node: yaml.Node) -> None:
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise _refusal(f"'{key.value}' is given twice", key.start_mark)
            seen.add(key.value)


def parse_yaml(text: str, source: str, *, typed: bool = True) -> Any:
    """The value in ``text``; errors name ``source``. Unless ``typed``, numbers and booleans stay text."""
    try:
        return yaml.load(text, _TypedLoader if typed else _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "double-quoted" in str(error.context) and "escape" in str(error.problem):
            advice += " Put a path with back-slashes in single quotes."
        if (place := text.find("\xa0")) >= 0:  # pasted from a web page, and invisible
            advice += f" Line {len(text[: place + 1].splitlines())} has a non-breaking space: retype it."
        raise InputError(f"{source}{line}: cannot be read as YAML ({error.problem}).{advice}") from error
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        # All but the first come from values that do not fit an explicit tag, such as "!!int x".
        raise InputError(f"{source}: cannot be read as YAML ({str(error).splitlines()[0]}).") from error


def read_yaml(path: Path, *, typed: bool = True) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), str(path), typed=typed)


def format_yaml(value: Any) -> str:
    """Text that ``parse_yaml``, and any other YAML reader, reads back as ``value``."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
