"""XML from other tools, parsed so that a small file cannot fill the memory."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder

from defusedxml import DefusedXmlException, ElementTree

from teamdetr.detection.data.annotations import MAX_XML_DEPTH
from teamdetr.detection.data.paths import opening_of
from teamdetr.errors import InputError
from teamdetr.files import read_text


def read_xml(file: Path, max_bytes: int) -> Element:
    text = _decoded(file, max_bytes).strip()
    # Like entities, default attributes let a small file fill the memory.
    parser = ElementTree.XMLParser(target=_ShallowBuilder(), forbid_dtd="<!ATTLIST" in text)
    try:
        parser.feed(text)
        return parser.close()
    except DefusedXmlException as error:
        raise InputError(f"{file}: declares XML entities or attributes, which is not allowed.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: is not valid XML ({error}).") from error


def tag_of(element: Element) -> str:
    """Without its namespace and letter case."""
    return element.tag.rpartition("}")[2].lower()


def child_of(parent: Element | None, tag: str) -> Element | None:
    """Direct children only: the <part>s of a VOC object have names and boxes of their own."""
    return None if parent is None else next((child for child in parent if tag_of(child) == tag), None)


def text_of(parent: Element | None, tag: str) -> str:
    child = child_of(parent, tag)
    return "" if child is None else (child.text or "").strip()


class _ShallowBuilder(TreeBuilder):
    depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> Element:  # type: ignore[override]
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise ElementTree.ParseError(f"nested more than {MAX_XML_DEPTH} deep")
        return super().start(tag, attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag)


def _decoded(file: Path, max_bytes: int) -> str:
    """A declared encoding counts unless the text is sound UTF-8: editors convert all but that line."""
    try:
        return read_text(file, max_bytes)
    except InputError as error:
        declared = re.match(rb"\s*<\?xml[^>]*encoding=[\"']([-\w]+)", opening_of(file))
        if declared and isinstance(error.__cause__, UnicodeDecodeError):
            with suppress(LookupError, UnicodeError):
                return file.read_bytes().decode(declared[1].decode())
        raise
