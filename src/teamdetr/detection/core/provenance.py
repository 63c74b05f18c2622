"""What a model knows of its own training."""

from dataclasses import dataclass

DIGEST_LENGTH = 16  # hexadecimal digits kept of each image's digest


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Empty for a model that was imported, or stored before models had one."""

    images: tuple[str, ...] = ()  # the digests of all that it, or a model that it started from, trained on
