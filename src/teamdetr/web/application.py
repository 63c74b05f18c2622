"""What both servers start from: an application that other sites cannot use, with a limit on uploads."""

import mimetypes
import re
import secrets
from pathlib import Path
from typing import Any

import anyio
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from teamdetr.console import printable
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.version import __version__
from teamdetr.web.hosting import is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_SECONDS_TO_DISCARD = 5


def new_app(
    title: str,
    static: Path,
    *,
    max_body: int,
    any_host: bool = False,
    path_token: str | None = None,
    **options: Any,
) -> FastAPI:
    """Serves the folder ``static`` under /static, and its index.html at /. ``options`` go to FastAPI.

    With a ``path_token``, all of that lies under /TOKEN/.
    An ``InputError`` becomes status 400, and any other ``TeamDetrError`` 500, with ``{"detail": message}``.
    """
    # FastAPI's own pages of documentation load their scripts from other sites.
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None, **options)
    if path_token is not None:
        app.add_middleware(BehindToken, token=path_token)
    app.add_middleware(Guard, max_body=max_body, any_host=any_host)
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers will not run
    app.mount("/static", StaticFiles(directory=static))

    @app.get("/", include_in_schema=False)
    async def index() -> FileResponse:
        return FileResponse(static / "index.html")

    @app.exception_handler(TeamDetrError)
    async def explain(request: Request, error: TeamDetrError) -> JSONResponse:
        detail = printable(str(error)).encode(errors="backslashreplace").decode()
        return JSONResponse({"detail": detail}, 400 if isinstance(error, InputError) else 500)

    return app


class BehindToken:
    """Moves an application to /TOKEN/, and refuses every other path (401).

    A page's relative links, pictures included, then carry the token by themselves. A cookie would not do:
    browsers send it to every port of this machine, and so to other accounts' servers.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            given, slash, _ = scope["path"].removeprefix("/").partition("/")
            if not secrets.compare_digest(given.encode(), self._token.encode()):
                detail = "This address lacks the right token. Open the whole one that the command printed."
                app = JSONResponse({"detail": detail}, 401)
            elif not slash:
                app = RedirectResponse(f"/{given}/")
            scope = {**scope, "root_path": f"/{given}"}
        await app(scope, receive, send)


class Guard:
    """Refuses pages of other sites (403) and bodies of more than ``max_body`` bytes (413).

    Unless ``any_host`` is set, a request must also call this machine by a loopback name: a site can
    point its own name at 127.0.0.1, and would then count as the same origin.
    """

    def __init__(self, app: ASGIApp, max_body: int, any_host: bool) -> None:
        self._app = app
        self._max_body = max_body
        self._any_host = any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received, has_more, is_refusal = 0, True, False

        async def limited_receive() -> Message:
            nonlocal received, has_more
            message = await receive()
            received, has_more = received + len(message.get("body", b"")), message.get("more_body", False)
            if received > self._max_body:
                raise self._too_large()
            return message

        async def guarded_send(message: Message) -> None:
            nonlocal is_refusal
            if message["type"] == "http.response.start":
                is_refusal = message["status"] >= 400
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            elif is_refusal and has_more and not message.get("more_body"):
                # Hanging up on a client that is still sending would show it a reset, and not the reason.
                await send({**message, "more_body": True})
                with anyio.move_on_after(_SECONDS_TO_DISCARD):
                    while (await receive()).get("more_body"):
                        pass
                message = {"type": "http.response.body"}
            await send(message)

        if refusal := self._refusal(Headers(scope=scope)):
            await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, guarded_send)
        else:
            await self._app(scope, limited_receive, guarded_send)

    def _refusal(self, headers: Headers) -> HTTPException | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (self._any_host or is_loopback(re.sub(r":\d+$", "", host).strip("[]"))):
            return HTTPException(403, "This server answers only to localhost and loopback addresses.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return HTTPException(403, "Pages of other sites may not use this server.")
        return self._too_large() if int(headers.get("content-length", 0)) > self._max_body else None

    def _too_large(self) -> HTTPException:
        return HTTPException(413, f"The request is larger than the limit of {self._max_body:,} bytes.")
