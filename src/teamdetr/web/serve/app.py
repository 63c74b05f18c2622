"""The routes, and the call that runs them."""

import secrets
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles

from teamdetr.console import log
from teamdetr.detection.detector import Detector
from teamdetr.detection.inference.runtimes.web import SHARED
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import ImageTooLargeError
from teamdetr.settings import build
from teamdetr.web import hosting
from teamdetr.web.application import new_app
from teamdetr.web.serve import schemas
from teamdetr.web.serve.config import ServerConfig
from teamdetr.web.serve.pipeline import Pipeline
from teamdetr.web.serve.queueing import Queue

_STATIC = Path(__file__).with_name("static")
_Threshold = Query(ge=0, le=1, description="The least score, from 0 to 1. Default: the one in GET /model.")
_Preview = Query(description="Add the picture as the model saw it, to draw on.")


def serve(
    model: Detector | PathLike,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    device: str = "auto",
    no_token: bool = False,
    **options: Any,
) -> None:
    """Answer HTTP requests with ``model`` until Ctrl-C or SIGTERM, as ``teamdetr serve`` does.

    ``host`` and ``port`` are where to listen; port 0 takes any free one. A model that is given by its path
    is loaded on ``device``. ``options`` are those of ``create_app``.

    Where other machines can reach it, a server without a ``token`` makes one up and prints it. With
    ``no_token``, it is open to all of them.

    >>> teamdetr.serve("runs/first", port=8080, threshold=0.4)  # doctest: +SKIP
    """
    config = build(ServerConfig, options)
    if no_token and config.token:
        raise InputError("There is a token (--token or TEAMDETR_TOKEN) and also --no-token. Leave out one.")
    with hosting.listen(host, port) as listener:
        detector = model if isinstance(model, Detector) else Detector.load(model, device)
        is_shared = not (hosting.is_loopback(host) and hosting.is_loopback(listener.getsockname()[0]))
        made_up = hosting.new_token() if is_shared and not (config.token or no_token) else None
        app = create_app(detector, any_host=is_shared, **options | {"token": config.token or made_up})
        url = hosting.url_of(listener) + (f"/#token={made_up}" if made_up else "")
        log.info(f"Serving {detector.predictor.info.name} at {url} (Ctrl-C stops it)")
        if made_up:
            log.info(
                f"It is not on loopback, so requests need the header 'Authorization: Bearer {made_up}'. "
                "To keep a token of your own, set TEAMDETR_TOKEN. To let everyone in, add --no-token."
            )
        hosting.run(app, listener)


def create_app(detector: Detector, *, any_host: bool = False, **options: Any) -> FastAPI:
    """The ASGI application of ``detector``, to run in your own server or to mount in another application.

    ``options`` are ``threshold``, ``iou`` and ``tile``, as for ``predict``; a ``token`` that requests must
    carry; and the limits ``max_megabytes``, ``max_megapixels`` and ``queue``. Without a token, it answers
    only to localhost and loopback addresses, unless ``any_host`` is set.

    >>> from fastapi.testclient import TestClient
    >>> client = TestClient(create_app(teamdetr.Detector.load("runs/first"), any_host=True))
    >>> list(client.post("/predict", content=Path("photo.jpg").read_bytes()).json())
    ['width', 'height', 'detections']
    """
    config = build(ServerConfig, options)
    app = new_app("teamdetr", _STATIC, max_body=config.max_bytes, any_host=any_host or bool(config.token))
    app.mount("/shared", StaticFiles(directory=SHARED))
    app.include_router(_model_routes(detector, config))

    @app.get("/health", response_description="The server is up.")
    async def health() -> schemas.Health:
        """For load balancers. It needs no token, and does not wait for the model."""
        return schemas.Health(status="ok")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> FileResponse:
        return FileResponse(_STATIC / "docs.html")

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"detail": " ".join(f"{e['loc'][-1]}: {e['msg']}." for e in error.errors())}, 422)

    return app


def _model_routes(detector: Detector, config: ServerConfig) -> APIRouter:
    info = detector.predictor.info
    pipeline = Pipeline(detector.predictor, config)
    queue = Queue(config)
    router = APIRouter(dependencies=[_token_check(config.token)] if config.token else [])

    @router.post(
        "/predict",
        response_model=schemas.Detections,
        response_description="What was found.",
        responses=schemas.refusals(),
        openapi_extra={"requestBody": schemas.IMAGE_BODY},
    )
    async def predict(
        request: Request,
        threshold: Annotated[float | None, _Threshold] = None,
        preview: Annotated[bool, _Preview] = False,
    ) -> Response:
        """Find the objects in one image."""
        try:
            async with queue.admitting(request) as data:
                answer = await pipeline.answer(data, threshold, preview)
        except ImageTooLargeError as error:
            raise HTTPException(413, str(error)) from error
        return Response(answer, media_type="application/json")

    @router.get("/model", response_description="The model.", responses=schemas.refusals(401, 403))
    async def model() -> schemas.Model:
        """Describe the model, and the limits on a request."""
        return schemas.Model(
            name=info.name,
            classes=list(detector.classes),
            threshold=pipeline.threshold,
            iou=info.iou if config.iou is None else config.iou,
            tile=(detector.tile if config.tile is None else config.tile) or None,
            masks=info.masks,
            columns=list(info.columns),
            layouts=info.layouts,
            device=pipeline.device,
            max_bytes=config.max_bytes,
            max_pixels=config.max_pixels,
        )

    return router


def _token_check(token: str) -> Any:
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        if given is None:
            detail = "This server needs its token, in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, "The token is wrong.", {"WWW-Authenticate": "Bearer"})

    return Depends(check)
