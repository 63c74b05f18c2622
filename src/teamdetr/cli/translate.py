"""``teamdetr translate``."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from teamdetr.cli import task_options as shared
from teamdetr.files import check_writable
from teamdetr.runtime.clock import Clock

_MODELS = "transformer (the default), transformer-base, transformer-big, lstm-attention or lstm."


@shared.with_train_options
def train(
    data: shared.TrainData = None,
    source: Annotated[str | None, Option(help="How the source files' names end, such as en.")] = None,
    target: Annotated[str | None, Option(help="How the target files' names end, such as de.")] = None,
    model: Annotated[str | None, Option(help=_MODELS)] = None,
    **options: Any,
) -> None:
    """Train on files aligned by line, such as train.en and train.de, plain or gzipped."""
    clock = Clock()
    from teamdetr.taskkit.training import start
    from teamdetr.translation.task import JOB

    shared.print_run(start(JOB, data, {"source": source, "target": target, "model": model}, options, clock))


def run(
    model: shared.Model,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Default: standard input.")] = None,
    beam: shared.Beam = 4,
    attention_maps: shared.AttentionMaps = None,
    device: shared.Device = "auto",
) -> None:
    """Translate: one line in, one line out."""
    from teamdetr.translation import Translator
    from teamdetr.translation.data import read_lines, split_lines

    if attention_maps:
        check_writable(attention_maps, is_folder=True)
    translator = Translator.load(model, device)
    if attention_maps:
        translator.check_attention()
    if file is not None and str(file) != "-":
        name = str(file)
        blocks = iter([read_lines(file)])
    else:  # someone typing is answered line by line
        name = "Standard input"
        chunks = sys.stdin.buffer if sys.stdin.isatty() else [sys.stdin.buffer.read()]
        blocks = (split_lines(chunk, name) for chunk in chunks)
    pairs = (
        pair
        for lines in blocks
        for pair in zip(lines, translator.translate(lines, beam, name=name), strict=True)
    )
    for number, (line, translation) in enumerate(pairs, start=1):
        shared.print_line(translation)
        if attention_maps and translation:
            translator.align(line, translation).draw(attention_maps, f"line-{number:04}")


def evaluate(
    model: shared.Model,
    data: shared.Data,
    split: shared.Split = None,
    beam: shared.Beam = 4,
    as_json: shared.AsJson = False,
    device: shared.Device = "auto",
) -> None:
    """Print sacreBLEU's score, in all and by the length of the source sentence."""
    from teamdetr.translation import Translator

    scores = Translator.load(model, device).evaluate(data, split, beam)
    lines = ["BLEU {bleu:.1f} on {sentences:,} sentences of {split}\n{signature}".format(**scores)]
    lines += [
        "  {bleu:5.1f}  {words:>5} words, {sentences:,} sentences".format(**x) for x in scores["by_length"]
    ]
    shared.print_result(scores, as_json, lines)
