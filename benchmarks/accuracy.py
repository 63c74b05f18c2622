"""AP against training time: teamdetr, ultralytics YOLO11n and transformers' DETR, given equal minutes.

    python benchmarks/accuracy.py DATA --out DIR [--minutes 1 2 5] [--seeds 3] [--splits val test]

Each point is a whole run in a process of its own, whose schedule ends within those minutes. All models are
scored by the same code on the same images. Results are kept in DIR, so the command continues where it
stopped, and a later one with more minutes or seeds adds to them.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

# Each one's name in tables, and its colour.
CONTENDERS = {
    "team-nano": ("team-nano", "#0072B2"),
    "no-team": ("team-nano --no-team", "#56B4E9"),
    "team-small": ("team-small", "#009E73"),
    "yolo": ("YOLO11n, from random weights", "#D55E00"),
    "detr": ("transformers DETR-R50, from COCO", "#CC79A7"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 2, 5])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--splits", nargs="+", default=["test"], help="scored together")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=["team-nano", "yolo", "detr"])
    options = parser.parse_args()

    for seed in range(options.seeds):
        for minutes in options.minutes:
            for contender in options.contenders:
                folder = options.out / f"{contender}-{minutes:g}min-seed{seed}"
                if not (folder / "result.json").exists():
                    shutil.rmtree(folder, ignore_errors=True)  # a timed run cannot be continued fairly
                    script = Path(__file__).with_name("accuracy_run.py")
                    arguments = [script, contender, options.data, folder, minutes, seed, *options.splits]
                    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr)

    runs = defaultdict(list)
    for file in sorted(options.out.glob("*/result.json")):
        run = json.loads(file.read_text())
        if run["splits"] != options.splits:
            sys.exit(f"{file} was scored on {run['splits']}. Give those --splits, or another --out.")
        runs[run["contender"], run["minutes"]].append(run)
    print(table(runs))
    plot(runs, options.data.resolve().name).savefig(options.out / "accuracy.png", dpi=120)


def table(runs: dict[tuple[str, float], list[dict]]) -> str:
    lines = ["| Model | Minutes given | Minutes taken | Peak GB | AP | AP of each seed |", "| --- " * 6 + "|"]
    for (contender, minutes), seeds in sorted(runs.items(), key=lambda item: item[0][::-1]):
        points = [100 * run["AP"] for run in seeds]
        spread = f" ± {statistics.stdev(points):.1f}" if len(points) > 1 else ""
        lines.append(
            f"| {CONTENDERS[contender][0]} | {minutes:g} | {max(run['seconds'] for run in seeds) / 60:.1f} "
            f"| {max(run['gigabytes'] for run in seeds):.1f} "
            f"| {statistics.mean(points):.1f}{spread} | {', '.join(f'{ap:.1f}' for ap in points)} |"
        )
    return "\n".join(lines)


def plot(runs: dict[tuple[str, float], list[dict]], title: str) -> Figure:
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="Minutes of training", ylabel="AP (IoU 0.50:0.95)")
    for contender, (label, colour) in CONTENDERS.items():
        points = {
            m: [100 * run["AP"] for run in runs[name, m]] for name, m in sorted(runs) if name == contender
        }
        if points:
            axes.plot(list(points), list(map(statistics.mean, points.values())), "o-", c=colour, label=label)
            for minutes, seeds in points.items():
                axes.vlines(minutes, min(seeds), max(seeds), color=colour)
    given = sorted({minutes for _, minutes in runs})
    axes.set(xscale="log", ylim=(0, None))
    axes.set_xticks(given, [f"{minutes:g}" for minutes in given])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return figure


if __name__ == "__main__":
    main()
