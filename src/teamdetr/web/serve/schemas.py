"""What the OpenAPI description says of requests and answers."""

from typing import Any

from pydantic import BaseModel, Field


class Mask(BaseModel):
    """COCO's compressed RLE, which pycocotools.mask.decode reads."""

    size: list[int] = Field(description="The image's height and width.")
    counts: str = Field(description="The lengths of the runs, column by column, as COCO packs them.")


class Detection(BaseModel):
    """One object."""

    box: list[float] = Field(description="x1, y1, x2, y2, in pixels.", min_length=4, max_length=4)
    score: float = Field(description="From 0 to 1.")
    label: str = Field(description="One of the model's classes.")
    mask: Mask | None = Field(None, description="Only from a model with masks.")
    area: int | None = Field(None, description="Of the mask, in pixels.")
    corners: list[list[float]] | None = Field(
        None, description="Only from a model with rotated boxes: x and y of four corners, clockwise."
    )
    keypoints: list[list[float]] | None = Field(
        None, description="Only from a model with keypoints: x, y and a score for being in view, for each."
    )


class Detections(BaseModel):
    """What was found in one image."""

    width: int = Field(description="Of the upright image, in pixels.")
    height: int = Field(description="Of the upright image, in pixels.")
    detections: list[Detection] = Field(description="The most confident first.")
    preview: str | None = Field(
        None, description="If asked for: a JPEG's data URL, up to 1600 pixels a side."
    )


class Model(BaseModel):
    """The model, with the settings and limits of this server."""

    name: str = Field(description="The architecture.")
    classes: list[str] = Field(description="The labels that it can give.")
    threshold: float = Field(description="The least score, for requests that name none.")
    iou: float | None = Field(description="The overlap above which NMS drops a duplicate, if it is on.")
    tile: int | None = Field(description="The side of the tiles in pixels, if large images are tiled.")
    masks: bool = Field(description="Whether detections come with masks.")
    columns: list[str] = Field(description='All that they come with, such as "rotated" or "keypoints".')
    layouts: dict[str, Any] = Field(description="For keypoints: their names, and the edges between them.")
    device: str = Field(description="Where the model runs.")
    max_bytes: int = Field(description="The largest body of a request.")
    max_pixels: int = Field(description="The largest image.")


class Health(BaseModel):
    """The server is up."""

    status: str = Field(description='Always "ok".')


class Refusal(BaseModel):
    """Any answer with a status from 400 up."""

    detail: str = Field(description="What is wrong.")


_REFUSALS = {
    400: "The request holds no readable image.",
    401: "The token is missing or wrong.",
    403: "The request comes from a page of another site, or names another host.",
    408: "The upload stalled, or is too slow.",
    413: "The body or the image is past its limit.",
    422: "A parameter has a wrong value.",
    503: "The queue is full. Try again after the seconds in Retry-After.",
}
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}

IMAGE_BODY = {
    "description": "An image file, as the whole body or as the form field 'file'.",
    "required": True,
    "content": {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """These, or all, as FastAPI's ``responses``."""
    return {status: {"model": Refusal, "description": _REFUSALS[status]} for status in statuses or _REFUSALS}
