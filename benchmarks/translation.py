"""What does attention add to a translator? Scores finished runs, in all and by the length of the sentence.

    python benchmarks/translation.py DATA RUN... [--split test] [--plot FILE]

The plot shows every run and, if both are among them, the lead of lstm-attention over lstm.
"""

import argparse
from pathlib import Path

from teamdetr.engine.folder import read_history
from teamdetr.taskkit.pictures import picture
from teamdetr.translation import Translator

_FEWEST_SENTENCES = 20  # in a class of lengths; the BLEU of fewer is noise


def draw(path: Path, curves: list[tuple[str, dict[str, float]]]) -> None:
    """``curves`` are each model's name and its BLEU by length."""
    named = dict(curves)
    has_gap = {"lstm", "lstm-attention"} <= named.keys()
    with picture(path, 9 if has_gap else 4.5, 3.2) as figure:
        panels = figure.subplots(1, 1 + has_gap, squeeze=False)[0]
        for name, curve in curves:
            panels[0].plot(list(curve), list(curve.values()), marker="o", label=name)
        panels[0].set(xlabel="words in the source", ylabel="BLEU", ylim=(0, None))
        panels[0].legend(frameon=False)
        if has_gap:
            gaps = {words: named["lstm-attention"][words] - bleu for words, bleu in named["lstm"].items()}
            panels[1].bar_label(panels[1].bar(list(gaps), list(gaps.values()), color="grey"), fmt="%+.1f")
            panels[1].set(xlabel="words in the source", ylabel="BLEU of lstm-attention less lstm")
            panels[1].margins(y=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    curves = []
    for run in options.runs:
        translator, last = Translator.load(run), read_history(run)[-1]
        scores = translator.evaluate(options.data, options.split)
        classes = [part for part in scores["by_length"] if part["sentences"] >= _FEWEST_SENTENCES]
        if not curves:
            lengths = "".join(" {words} words ({sentences}) |".format(**part) for part in classes)
            print(f"| Model | Parameters | Minutes | Epochs | BLEU |{lengths}")
            print("| --- |" + " ---: |" * (4 + len(classes)))
        name = translator.config.architecture.kind
        curves.append((name, {part["words"]: part["bleu"] for part in classes}))
        millions = sum(parameter.numel() for parameter in translator.module.parameters()) / 1e6
        figures = [last["seconds"] / 60, last["epoch"], scores["bleu"], *curves[-1][1].values()]
        print(f"| `{name}` | {millions:.2f} M |" + "".join(f" {figure:.1f} |" for figure in figures))
    print("\n{sentences:,} sentences of {split}; `{signature}`".format(**scores))
    if options.plot:
        draw(options.plot, curves)


if __name__ == "__main__":
    main()
