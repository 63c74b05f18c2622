"""A server's settings."""

import re
from dataclasses import dataclass, field

from teamdetr.errors import InputError
from teamdetr.imaging.images import MAX_IMAGE_PIXELS


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    threshold: float | None = None  # for requests that name none; None is the model's own, as in the next two
    iou: float | None = None
    tile: int | None = None
    token: str | None = field(default=None, repr=False)  # requests must carry it, if it is set
    max_megabytes: float = 32  # of a request's body
    max_megapixels: float = 64  # of an image
    queue: int = 32  # whole uploads that wait for the model; one more gets 503

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise InputError("The token must be letters, digits or ASCII punctuation, with no spaces.")
        for name, most in (("max_megabytes", 2000), ("max_megapixels", MAX_IMAGE_PIXELS / 1e6)):
            if not 0 < (value := getattr(self, name)) <= most:
                raise InputError(f"{name} must be above 0 and at most {most:g}; got {value}.")
        if self.queue < 1:
            raise InputError(f"queue must be 1 or more; got {self.queue}.")

    @property
    def max_bytes(self) -> int:
        return round(1e6 * self.max_megabytes)

    @property
    def max_pixels(self) -> int:
        return round(1e6 * self.max_megapixels)
