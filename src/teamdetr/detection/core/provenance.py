"""What a model knows of its own training."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

DIGEST_LENGTH = 16  # hexadecimal digits kept of each image's digest


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Empty for a model that was imported, or stored before models had one. It holds names, never paths."""

    run: str | None = None  # the name of the run's folder
    date: str | None = None  # when it was trained, in ISO 8601
    parent: str | None = None  # the model that it started from
    data: str | None = None  # the dataset's name
    fingerprint: str | None = None  # of that dataset's images and labels
    scores: dict[str, float | None] = field(default_factory=dict, hash=False)  # in validation: "AP", ...
    images: tuple[str, ...] = field(default=(), repr=False)  # all that it, or a parent, trained on

    def has_seen(self, digest: str | None) -> bool:
        """Whether it was trained on the image with this ``Sample.digest``."""
        return bool(digest) and str(digest)[:DIGEST_LENGTH] in self._images

    @cached_property
    def _images(self) -> frozenset[str]:
        return frozenset(self.images)


def short_digests(*groups: Iterable[str | None]) -> tuple[str, ...]:
    """``Provenance.images``, from the digests of samples and the ``images`` of a parent."""
    return tuple(sorted({digest[:DIGEST_LENGTH] for group in groups for digest in group if digest}))
