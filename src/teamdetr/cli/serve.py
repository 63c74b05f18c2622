"""``teamdetr serve``."""

from typing import Annotated

from typer import Option

from teamdetr.cli.detection import Iou, Model, Threshold, Tile
from teamdetr.cli.task_options import Device


def serve(
    model: Model,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    token: Annotated[
        str | None, Option(envvar="TEAMDETR_TOKEN", help="Require 'Authorization: Bearer TOKEN'.")
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", "--open", help="Off loopback, let everyone in, and make up no token.")
    ] = False,
    threshold: Threshold = None,
    iou: Iou = None,
    tile: Tile = None,
    max_megabytes: Annotated[float, Option(help="A larger request gets 413.")] = 32,
    max_megapixels: Annotated[float, Option(help="A larger image gets 413.")] = 64,
    queue: Annotated[int, Option(help="Images that may wait for the model; one more gets 503.")] = 32,
    device: Device = "auto",
) -> None:
    """Answer HTTP requests with a detector, and show a page on which to try it."""
    from teamdetr.web import serve as server

    server.serve(
        model,
        host,
        port,
        device=device,
        token=token,
        no_token=no_token,
        threshold=threshold,
        iou=iou,
        tile=tile,
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        queue=queue,
    )
