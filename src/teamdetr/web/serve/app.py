"""The routes, and the call that runs them."""

import secrets
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from teamdetr.console import log
from teamdetr.detection.detector import Detector
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import ImageTooLargeError
from teamdetr.settings import build
from teamdetr.web import hosting
from teamdetr.web.application import new_app
from teamdetr.web.serve import schemas
from teamdetr.web.serve.config import ServerConfig
from teamdetr.web.serve.pipeline import Pipeline

_STATIC = Path(__file__).with_name("static")
_STALLED_SECONDS = 30  # an upload that pauses for longer loses its place in the queue
_HOW_TO_SEND = "Send one image file, as the body (curl --data-binary @FILE) or a form (curl -F file=@FILE)."
_Threshold = Query(ge=0, le=1, description="The least score, from 0 to 1. Default: the one in GET /model.")


def serve(
    model: Detector | PathLike,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    device: str = "auto",
    **options: Any,
) -> None:
    """Answer HTTP requests with ``model`` until Ctrl-C or SIGTERM, as ``teamdetr serve`` does.

    ``host`` and ``port`` are where to listen; port 0 takes any free one. A model that is given by its path
    is loaded on ``device``. ``options`` are those of ``create_app``.

    >>> teamdetr.serve("runs/first", port=8080, threshold=0.4)  # doctest: +SKIP
    """
    config = build(ServerConfig, options)
    with hosting.listen(host, port) as listener:
        detector = model if isinstance(model, Detector) else Detector.load(model, device)
        is_shared = not hosting.is_loopback(listener.getsockname()[0])
        app = create_app(detector, any_host=is_shared or not hosting.is_loopback(host), **options)
        if is_shared and config.token is None:
            log.warning("There is no token, so anyone who can reach this port can use it. Set --token.")
        log.info(f"Serving {detector.predictor.info.name} at {hosting.url_of(listener)} (Ctrl-C stops it)")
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
    pipeline, info = Pipeline(detector.predictor, config), detector.predictor.info
    router = APIRouter(dependencies=[_token_check(config.token)] if config.token else [])
    in_progress = 0

    @router.post(
        "/predict",
        response_model=schemas.Detections,
        response_description="What was found.",
        responses=schemas.refusals(),
        openapi_extra={"requestBody": schemas.IMAGE_BODY},
    )
    async def predict(request: Request, threshold: Annotated[float | None, _Threshold] = None) -> Response:
        """Find the objects in one image."""
        nonlocal in_progress
        if in_progress >= config.queue:
            raise HTTPException(503, f"The queue of {config.queue} is full.", {"Retry-After": "1"})
        in_progress += 1
        try:
            answer = await pipeline.answer(await _uploaded_file(request), threshold)
        except ImageTooLargeError as error:
            raise HTTPException(413, str(error)) from error
        finally:
            in_progress -= 1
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
            device=pipeline.device,
            max_bytes=config.max_bytes,
            max_pixels=config.max_pixels,
        )

    return router


def _token_check(token: str) -> Any:
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            detail = "This server needs its token, in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    return Depends(check)


async def _uploaded_file(request: Request) -> bytes:
    async def receive() -> Message:
        with anyio.fail_after(_STALLED_SECONDS):
            return await request.receive()

    upload = Request(request.scope, receive)
    try:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            data = await upload.body()
        else:
            async with upload.form() as form:
                files = [file for file in form.getlist("file") if isinstance(file, UploadFile)]
                data = await files[0].read() if len(files) == 1 else b""
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, "The upload stopped before its end.") from error
    except ValueError as error:  # from the parser of forms
        raise InputError(f"The form cannot be read ({error}). {_HOW_TO_SEND}") from error
    if not data:
        raise InputError(_HOW_TO_SEND)
    return data
