"""The routes that the page uses. Images are asked for by id, so no request names a path."""

import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Response

from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.labelling.review.audit import Audit
from teamdetr.detection.labelling.review.background import Background
from teamdetr.detection.labelling.review.finding import Filter, crops, facets, find
from teamdetr.detection.labelling.review.outlining import Outlining, Prompt, Window, polygons_of
from teamdetr.detection.labelling.review.pictures import LONGEST_SIDE, picture
from teamdetr.detection.labelling.review.session import Edit, Item, Review
from teamdetr.errors import InputError
from teamdetr.web.application import new_app

_MAX_BODY = 32 * 2**20


@dataclass(frozen=True, kw_only=True)
class Change:
    was: str | None
    now: str | None
    joins: bool = False


@dataclass(frozen=True, kw_only=True)
class Step:
    """One action of a page: edits of images, a change of classes, or the undoing of such a change."""

    key: str
    after: str | None = None  # the page's step before it, which the journal must still hold
    edits: dict[str, Edit] = field(default_factory=dict)
    change: Change | None = None
    undo: str | None = None  # that change's key


def create_app(session: Review, background: Background, outlining: Outlining, token: str) -> FastAPI:
    static = Path(__file__).with_name("static")
    app = new_app("teamdetr review", static, max_body=_MAX_BODY, path_token=token, openapi_url=None)
    audit = Audit(session)
    for router in (_saving(session, background, audit), _listing(session, audit), _training(background)):
        app.include_router(router, prefix="/api")
    app.include_router(_one_image(session, outlining), prefix="/api/images/{image}")
    return app


def _saving(session: Review, background: Background, audit: Audit) -> APIRouter:
    router = APIRouter()
    run = uuid.uuid4().hex  # so that the page can tell when the command was started again

    def whole_status() -> Json:
        return session.status() | {
            "run": run,
            "findings": sum(not place["finding"]["settled"] for place in audit.places()),
            "audit": audit.stamp,
            "suggested": background.reports,
            "threshold": session.suggestions.threshold(),
            "job": background.status(),
        }

    def view_of(image: str) -> Json:
        try:
            return session.view(image)
        except InputError as error:
            return {"error": str(error)}

    def is_lost(step: str | None) -> bool:
        session.refresh()
        return step is not None and not session.has_saved(step)

    @router.get("/status")
    def status(after: str | None = None) -> Response:
        return _json(whole_status() | {"has_lost_steps": is_lost(after)})

    @router.post("/views")
    def views(images: Annotated[list[str], Body(embed=True, max_length=1000)]) -> Response:
        return _json({image: view_of(image) for image in images})

    @router.post("/steps")
    def save(step: Step) -> Response:
        if is_lost(step.after):
            raise HTTPException(409, "The journal has lost an earlier step of this page.")
        if change := step.change:
            session.change_class(change.was, change.now, joins=change.joins, step=step.key)
        elif step.undo:
            session.undo_class(step.undo, step.key)
        else:
            session.save(step.edits, step.key)
        return _json({"status": whole_status(), "images": {image: view_of(image) for image in step.edits}})

    return router


def _listing(session: Review, audit: Audit) -> APIRouter:
    router = APIRouter()

    def frames_of(video: str) -> list[Item]:
        return [
            item for item in find(session, Filter(order="name")) if item.frame and item.frame.video == video
        ]

    @router.get("/queue")
    def queue(wanted: Annotated[Filter, Depends()]) -> Response:
        return _json(list(map(session.place, find(session, wanted))))

    @router.get("/facets")
    def list_facets() -> Response:
        return _json(facets(session))

    @router.get("/crops")
    def list_crops(label: str, threshold: float | None = None) -> Response:
        return _json(crops(session, label, threshold))

    @router.get("/findings")
    def findings() -> Response:
        return _json(audit.places())

    @router.get("/frames")
    def frames(video: str) -> Response:
        return _json(list(map(session.place, frames_of(video))))

    @router.get("/keys")
    def key_frames(video: str) -> Response:
        """Each object's, as positions among the frames."""
        positions = {item.frame.number: row for row, item in enumerate(frames_of(video)) if item.frame}
        tracks = session.tracks(video).items()
        return _json({number: [positions[frame] for frame in track.frames] for number, track in tracks})

    return router


def _one_image(session: Review, outlining: Outlining) -> APIRouter:
    router = APIRouter()

    def file_and_size(image: str) -> tuple[Path, tuple[int, int]]:
        view = session.view(image)
        return session.item(image).path, (view["width"], view["height"])

    @router.get("/original")
    def original(image: str) -> Response:
        return _json(session.original(image))

    @router.get("/picture")
    def pixels(
        image: str, side: int = LONGEST_SIDE, x1: float = 0, y1: float = 0, x2: float = 1, y2: float = 1
    ) -> Response:
        jpeg = picture(session.item(image).path, side, (x1, y1, x2, y2))
        return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @router.post("/embedding")
    def prepare(image: str, window: Annotated[Window | None, Body(embed=True)] = None) -> Response:
        outlining.embedding(*file_and_size(image), window)
        return _json({})

    @router.post("/outline")
    def outline(image: str, prompt: Prompt) -> Response:
        return _json(outlining.outline(*file_and_size(image), prompt))

    @router.post("/polygons")
    def polygons(image: str, mask: Json) -> Response:
        return _json(polygons_of(mask, file_and_size(image)[1]))

    return router


def _training(background: Background) -> APIRouter:
    router = APIRouter()

    @router.post("/training")
    def train(minutes: Annotated[float, Body()], with_labelled: Annotated[bool, Body()] = False) -> Response:
        background.train(minutes, with_labelled)
        return _json({})

    @router.delete("/training")
    def stop() -> Response:
        background.stop()
        return _json({})

    return router


def _json(value: Any) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(value), media_type="application/json")
