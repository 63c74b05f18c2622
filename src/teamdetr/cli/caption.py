"""``teamdetr caption``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from teamdetr.cli import task_options as shared
from teamdetr.files import check_writable
from teamdetr.runtime.clock import Clock

_MODELS = "attention (the default), or plain, which sees only the pooled image."


@shared.with_train_options
def train(
    data: shared.TrainData = None,
    model: Annotated[str | None, typer.Option(help=_MODELS)] = None,
    **options: Any,
) -> None:
    """Train on captioned images, laid out as Flickr8k or as COCO captions."""
    clock = Clock()
    from teamdetr.captioning.task import JOB
    from teamdetr.taskkit.training import start

    shared.print_run(start(JOB, data, {"model": model}, options, clock))


def run(
    model: shared.Model,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...")],
    beam: shared.Beam = 3,
    attention_maps: shared.AttentionMaps = None,
    as_json: shared.AsJson = False,
    device: shared.Device = "auto",
) -> None:
    """Print a line for each image: the file, a tab and its caption."""
    from teamdetr.captioning import Captioner
    from teamdetr.taskkit.pictures import picture_path

    if attention_maps:
        check_writable(attention_maps, is_folder=True)
    captioner = Captioner.load(model, device)
    if attention_maps:
        captioner.check_attention()
    for number, image in enumerate(images, start=1):
        caption = captioner.caption(image, beam)
        record = {"file": str(image), "caption": caption.text}
        shared.print_result(record, as_json, [f"{image}\t{caption.text}"])
        if attention_maps:
            caption.draw(picture_path(attention_maps, number, image))


def evaluate(
    model: shared.Model,
    data: shared.Data,
    split: shared.Split = None,
    beam: shared.Beam = 3,
    as_json: shared.AsJson = False,
    device: shared.Device = "auto",
) -> None:
    """Print BLEU-4 against all captions of each image, in lower case and without punctuation."""
    from teamdetr.captioning import Captioner

    scores = Captioner.load(model, device).evaluate(data, split, beam)
    line = "BLEU-4 {bleu4:.1f} on {images:,} images of {split}".format(**scores)
    shared.print_result(scores, as_json, [line])
