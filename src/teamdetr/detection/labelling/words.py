"""The words of zero-shot detection, as a user writes them."""

from collections.abc import Iterable, Mapping, Sequence

from teamdetr.errors import InputError

Words = str | Iterable[str] | Mapping[str, str | Sequence[str]]

_MOST_PHRASES = 1000


def parse_words(words: Words) -> dict[str, list[str]]:
    """The phrases of each class. As text: "cat, pothole|hole in the road, RBC=red blood cell"."""
    if isinstance(words, Mapping):
        pairs = [(name, [said] if isinstance(said, str) else list(said)) for name, said in words.items()]
    else:
        entries = filter(str.strip, words.split(",") if isinstance(words, str) else words)
        pairs = [(entry.split("=")[0].split("|")[0], entry.split("=", 1)[-1].split("|")) for entry in entries]
    phrases: dict[str, list[str]] = {}
    for name, said in pairs:
        if not (name.strip() and any(map(str.strip, said))):
            raise InputError(f'A class needs a name and a phrase, as in "RBC=red blood cell"; got {words!r}.')
        phrases.setdefault(name.strip(), []).extend(filter(None, map(str.strip, said)))
    if not 0 < sum(map(len, phrases.values())) <= _MOST_PHRASES:
        raise InputError(f'Name from 1 to {_MOST_PHRASES:,} things to find, as in --classes "cat,dog".')
    return phrases
