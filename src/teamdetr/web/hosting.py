"""Putting an application on a port."""

import errno
import ipaddress
import secrets
import signal
import socket
import threading
from contextlib import ExitStack

import uvicorn
from starlette.types import ASGIApp

from teamdetr.errors import InputError

_SECONDS_TO_FINISH = 60  # after a signal; a client that stalls cannot keep the server alive for longer


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def new_token() -> str:
    """A secret of 128 bits that fits an address, a header and a command line as it is."""
    return secrets.token_hex(16)


def listen(host: str, port: int) -> socket.socket:
    """Take a port, or with 0 any free one. Do it before loading anything slow, so that a refusal is quick."""
    if not 0 <= port <= 65535:
        raise InputError(f"A port is a number from 0 to 65535; got {port}.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another with --port, or 0 for any.") from error
        raise InputError(f"Cannot listen on port {port} of '{host}': {error}.") from error
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def new_server(app: ASGIApp) -> uvicorn.Server:
    """It logs only errors, and leaves the program's logging as it is."""
    config = uvicorn.Config(
        app, log_config=None, log_level="error", ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Answer requests until Ctrl-C or SIGTERM, finish those that were accepted, and return."""
    server = new_server(app)
    with ExitStack() as stack:
        # uvicorn raises the signal again once it has stopped, which by default would kill the process.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        server.run([listener])
