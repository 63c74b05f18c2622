"""A contestant in a process of its own, so that it has its own allocator settings and peak of memory."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_contestant: Any = None


class Isolated:
    """``build(*arguments)``, made in another process. ``call`` runs one of its methods there."""

    def __init__(self, build: Callable[..., Any], *arguments: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._built = self._pool.submit(_build, build, arguments)

    def call(self, method: str) -> Any:
        self._built.result()
        return self._pool.submit(_call, method).result()

    def __enter__(self) -> "Isolated":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


def _build(build: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    global _contestant
    _contestant = build(*arguments)


def _call(method: str) -> Any:
    return getattr(_contestant, method)()
