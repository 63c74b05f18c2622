"""Which requests are let in. An upload takes room for its bytes, and a place in the queue only once whole."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from teamdetr.errors import InputError
from teamdetr.web.serve.config import ServerConfig

_STALLED_SECONDS = 30  # the longest pause in an upload, and the most that it may lag behind the next
_LEAST_BYTES_A_SECOND = 1000
_HOW_TO_SEND = "Send one image file, as the body (curl --data-binary @FILE) or a form (curl -F file=@FILE)."


@dataclass(eq=False)
class _Upload:
    started: float = field(default_factory=anyio.current_time)
    size: int = 0  # bytes so far
    reading: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Queue:
    """All requests together hold ``queue`` times ``max_bytes``. Past that, the oldest upload is refused."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._arriving: set[_Upload] = set()
        self._waiting: set[_Upload] = set()

    @asynccontextmanager
    async def admitting(self, request: Request) -> AsyncIterator[bytes]:
        """The request's file. It has its place in the queue during the block."""
        upload = _Upload()
        try:
            if len(self._waiting) >= self._config.queue:
                raise self._full()
            self._arriving.add(upload)
            data = await self._receive(request, upload)
            if len(self._waiting) >= self._config.queue:
                raise self._full()
            self._arriving.discard(upload)
            self._waiting.add(upload)
            yield data
        finally:
            self._arriving.discard(upload)
            self._waiting.discard(upload)

    async def _receive(self, request: Request, upload: _Upload) -> bytes:
        async def receive() -> Message:
            on_pace = upload.started + upload.size / _LEAST_BYTES_A_SECOND
            upload.reading.deadline = min(on_pace, anyio.current_time()) + _STALLED_SECONDS
            message = await request.receive()
            upload.size += len(message.get("body", b""))
            self._make_room()
            return message

        with upload.reading:
            data = await _file_of(Request(request.scope, receive))
        if upload not in self._arriving:
            raise self._full()
        if upload.reading.cancelled_caught:
            raise HTTPException(408, "The upload stalled, or is too slow.")
        return data

    def _make_room(self) -> None:
        room = self._config.queue * self._config.max_bytes
        while sum(upload.size for upload in self._arriving | self._waiting) > room:
            oldest = min(self._arriving, key=lambda upload: upload.started)
            self._arriving.remove(oldest)
            oldest.reading.cancel()

    def _full(self) -> HTTPException:
        return HTTPException(503, f"The queue of {self._config.queue} is full.", {"Retry-After": "1"})


async def _file_of(request: Request) -> bytes:
    try:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            data = await request.body()
        else:
            async with request.form() as form:
                files = [file for file in form.getlist("file") if isinstance(file, UploadFile)]
                data = await files[0].read() if len(files) == 1 else b""
    except ClientDisconnect as error:
        raise HTTPException(408, "The upload stopped before its end.") from error
    except ValueError as error:  # from the parser of forms
        raise InputError(f"The form cannot be read ({error}). {_HOW_TO_SEND}") from error
    if not data:
        raise InputError(_HOW_TO_SEND)
    return data
