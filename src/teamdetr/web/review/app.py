"""Running the page's server."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack

from teamdetr.console import count_of, log
from teamdetr.detection.labelling.review.background import Background
from teamdetr.detection.labelling.review.outlining import Outlining
from teamdetr.detection.labelling.review.session import Review
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.web.hosting import listen, run, url_of
from teamdetr.web.review.access import opening, token_for
from teamdetr.web.review.routes import create_app

_USUAL_PORT = 8765


def review(
    data: PathLike,
    model: PathLike | None = None,
    *,
    every: int | None = None,
    port: int | None = None,
    device: str = "auto",
    set: Sequence[str] = (),
    browser: bool = True,
) -> None:
    """Serve the page of ``teamdetr review`` on this machine, until Ctrl-C.

    ``data`` is a dataset, a folder of images or a video, of which ``every`` takes each Nth frame. ``model``
    makes the first suggestions. ``port`` is by default 8765, or any if that is taken. ``set`` holds settings
    for the Train button, and ``device`` is for every model. ``browser`` opens the page.

    >>> review("photos", set=["image_size=640"])  # doctest: +SKIP
    """
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(listen("127.0.0.1", _USUAL_PORT if port is None else port))
        except InputError:
            if port is not None:
                raise
            listener = stack.enter_context(listen("127.0.0.1", 0))
        session = stack.enter_context(Review(data, every).editing())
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
