"""The routes that the page uses. Images are asked for by id, so no request names a path."""

import json
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Response

from teamdetr.console import count_of, log
from teamdetr.detection.data.annotations import class_name
from teamdetr.detection.labelling.review.audit import Audit
from teamdetr.detection.labelling.review.background import Background
from teamdetr.detection.labelling.review.finding import Filter, find
from teamdetr.detection.labelling.review.pictures import LONGEST_SIDE, Outlining, picture
from teamdetr.detection.labelling.review.session import Edit, Review
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.web.application import new_app
from teamdetr.web.hosting import listen, run, url_of
from teamdetr.web.review.access import opening, token_for

_MAX_BODY = 32 * 2**20
_USUAL_PORT = 8765


def _json(value: Any) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(value), media_type="application/json")


def create_app(session: Review, background: Background, outlining: Outlining, token: str) -> FastAPI:
    static = Path(__file__).with_name("static")
    app = new_app("teamdetr review", static, max_body=_MAX_BODY, path_token=token, openapi_url=None)
    audit = Audit(session)

    def waiting() -> list[Any]:
        return [place for place in audit.places() if not place["finding"]["settled"]]

    @app.get("/api/status")
    def status() -> Response:
        job = {"suggested": background.reports, "job": background.status()}
        return _json(session.status() | job | {"findings": len(waiting())})

    @app.get("/api/queue")
    def queue(wanted: Annotated[Filter, Depends()]) -> Response:
        return _json(list(map(session.place, find(session, wanted))))

    @app.get("/api/findings")
    def findings() -> Response:
        return _json(waiting())

    @app.get("/api/images/{image}")
    def view(image: str) -> Response:
        return _json(session.view(image))

    @app.patch("/api/images/{image}")
    def save(image: str, edit: Edit) -> Response:
        session.save({image: edit})
        return _json(session.view(image))

    @app.get("/api/images/{image}/original")
    def original(image: str) -> Response:
        return _json(session.original(image))

    @app.get("/api/images/{image}/picture")
    def pixels(
        image: str, side: int = LONGEST_SIDE, x1: float = 0, y1: float = 0, x2: float = 1, y2: float = 1
    ) -> Response:
        jpeg = picture(session.item(image).path, side, (x1, y1, x2, y2))
        return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @app.post("/api/images/{image}/outline")
    def outline(image: str, box: Annotated[list[float], Body(embed=True)]) -> Response:
        return _json(outlining.outline(session.item(image).path, box))

    @app.post("/api/classes")
    def name_class(name: Annotated[str, Body()], was: Annotated[str | None, Body()] = None) -> Response:
        session.change_class(was, name, joins=True)
        return _json({"name": class_name(name)})

    @app.post("/api/training")
    def train(minutes: Annotated[float, Body()], with_labelled: Annotated[bool, Body()] = False) -> Response:
        background.train(minutes, with_labelled)
        return _json({})

    @app.delete("/api/training")
    def stop() -> Response:
        background.stop()
        return _json({})

    return app


def review(
    data: PathLike,
    model: PathLike | None = None,
    *,
    port: int | None = None,
    device: str = "auto",
    set: Sequence[str] = (),
    browser: bool = True,
) -> None:
    """Serve the page of ``teamdetr review`` on this machine, until Ctrl-C.

    ``data`` is a dataset or a folder of images, and ``model`` makes the first suggestions. ``port`` is by
    default 8765, or any if that is taken. ``set`` holds settings for the Train button, and ``device`` is for
    every model. ``browser`` opens the page.

    >>> review("photos", set=["image_size=640"])  # doctest: +SKIP
    """
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(listen("127.0.0.1", _USUAL_PORT if port is None else port))
        except InputError:
            if port is not None:
                raise
            listener = stack.enter_context(listen("127.0.0.1", 0))
        session = stack.enter_context(Review(data).editing())
        background = Background(session, device, set)
        stack.callback(background.stop)
        if model is not None:
            background.suggest(model)
        token = token_for(session.root)
        url = f"{url_of(listener)}/{token}/"
        print(url, flush=True)
        log.info(
            f"Reviewing {count_of(len(session.items), 'image')}. Every edit is saved at once; Ctrl-C ends."
        )
        if browser:
            stack.enter_context(opening(url, session.folder))
        run(create_app(session, background, Outlining(device), token), listener)
    if session.overlay.revision:
        log.info(
            f"Corrections are in {session.overlay.journal.file}, and every teamdetr command sees them. "
            f"For other tools: teamdetr data convert {shlex.quote(str(data))} --format coco --out FOLDER"
        )
