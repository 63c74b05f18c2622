"""The race: teamdetr against ultralytics' YOLO11n from its COCO weights, in equal minutes on one core each.

    python benchmarks/accuracy.py DATA... --peer-weights FILE --out DIR [--minutes 5] [--images 25] [--shapes]

Each result is a whole run in a process of its own, tied to one core; all the cores work at once. One scorer
judges every model on the same images, on worsened copies of them, and on pictures of the other DATA, where
any box is a false alarm. Results are kept in DIR, so the command continues where it stopped.
FILE is YOLO11n's state dict, as safetensors. Linux only.

With --shapes, each DATA is a YOLO folder of rotated boxes or keypoints. Both sides learn those, and the peer
is YOLO11n-obb or YOLO11n-pose. The contender "boxes-only" is team-nano without them.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from common.worsening import KINDS

from teamdetr import InputError
from teamdetr.files import read_json

OURS = {
    "default": "teamdetr",
    "team-nano": "team-nano",
    "no-team": "teamdetr --no-team",
    "boxes-only": "team-nano, boxes only",
    "team-pico": "team-pico",
    "team-small": "team-small",
}
PEERS = {"yolo": "YOLO11n", "yolo-frozen": "YOLO11n, freeze=10"}


@dataclass(frozen=True)
class Run:
    data: Path
    contender: str
    minutes: float
    seed: int
    folder: Path

    @property
    def result(self) -> Path:
        return self.folder / "result.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--peer-weights", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[5])
    parser.add_argument("--seeds", type=int, default=2, help="of ours; the peer gets one")
    parser.add_argument("--images", type=int, default=0, help="train on only so many")
    parser.add_argument("--shapes", action="store_true", help="learn the rotated boxes or the keypoints")
    parser.add_argument("--split", default="test")
    parser.add_argument("--unrelated", type=Path, nargs="+", help="datasets of other things; default: DATA")
    parser.add_argument("--contenders", nargs="+", choices=OURS | PEERS, default=["default", *PEERS])
    options = parser.parse_args()
    if PEERS.keys() & set(options.contenders) and not options.peer_weights:
        parser.error("YOLO11n needs --peer-weights.")

    few = f"-{options.images}images" if options.images else ""
    few += "-shapes" if options.shapes else ""
    runs = [
        Run(
            data,
            name,
            minutes,
            seed,
            options.out / data.resolve().name / f"{name}-{minutes:g}min{few}-seed{seed}",
        )
        for seed in range(options.seeds)
        for minutes in options.minutes
        for data in options.data
        for name in options.contenders
        if name in OURS or seed == 0
    ]
    cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        list(
            pool.map(
                lambda run: execute(run, cores, options), [run for run in runs if not run.result.exists()]
            )
        )
    for minutes in options.minutes:
        own = [run for run in runs if run.minutes == minutes]
        print(f"\n{minutes:g} minutes, {options.split} split: the boxes' AP\n")
        print(table(own, options.contenders, options.split))
        for key in ("AP", "AP75") if options.shapes else ():
            print(f"\nThe shapes' {key}\n")
            with_shapes = [name for name in options.contenders if name != "boxes-only"]
            print(table(own, with_shapes, options.split, f"shape_{key}"))
        for key in () if options.shapes else (*KINDS, "worsened"):
            print(f"\nAP on bad photographs: {key}\n")
            print(table(own, options.contenders, options.split, key))
        if all(unrelated(data, options) for data in options.data):
            print("\nPer cent of unrelated pictures with a box\n")
            print(table(own, options.contenders, options.split, "false alarms"))
        own_results = [
            read_result(run, options.split) for run in own if run.contender == options.contenders[0]
        ]
        print(f"\nPeak memory of {options.contenders[0]}: {max(r['gigabytes'] for r in own_results):.1f} GB")


def unrelated(data: Path, options: argparse.Namespace) -> list[Path]:
    others = options.unrelated or ([] if options.shapes else options.data)
    return [other for other in others if other.resolve() != data.resolve()]


def execute(run: Run, cores: SimpleQueue[int], options: argparse.Namespace) -> None:
    shutil.rmtree(run.folder, ignore_errors=True)  # a timed run cannot be continued fairly
    script, core = Path(__file__).with_name("accuracy_run.py"), cores.get()
    given = [
        run.contender,
        run.data,
        run.folder,
        run.minutes,
        run.seed,
        options.split,
        options.images,
        options.peer_weights,
        int(options.shapes),
        *unrelated(run.data, options),
    ]
    try:
        command = ["taskset", "-c", core, sys.executable, script, *given]
        subprocess.run(
            map(str, command), check=True, stdout=sys.stderr, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
    finally:
        cores.put(core)


def read_result(run: Run, split: str) -> dict:
    try:
        result = read_json(run.result)
    except InputError as error:
        sys.exit(f"{error} It was probably cut short. Delete it, and that run is repeated.")
    if result["splits"] != [split]:
        sys.exit(f"{run.result} was scored on {result['splits']}. Give that --split, or another --out.")
    return result


def table(runs: list[Run], contenders: list[str], split: str, key: str = "AP") -> str:
    """AP in points, the mean of the seeds. The lead is the first contender's, over the better peer."""
    results = {run: read_result(run, split) for run in runs}
    rows = {}
    is_ap = key != "false alarms"
    for data in dict.fromkeys(run.data for run in runs):
        points = {
            name: statistics.mean(
                100 * results[r][key] for r in runs if (r.data, r.contender) == (data, name)
            )
            for name in contenders
        }
        rivals = [points[name] for name in contenders if name in PEERS and is_ap]
        rows[data.resolve().name] = [
            *points.values(),
            *([points[contenders[0]] - max(rivals)] if rivals else []),
        ]
    rows["Mean"] = list(map(statistics.mean, zip(*rows.values(), strict=True)))
    heads = ["Set", *((OURS | PEERS)[name] for name in contenders), "Lead"][: 1 + len(rows["Mean"])]
    lines = [
        heads,
        ["---"] * len(heads),
        *([name, *(f"{ap:.1f}" for ap in row)] for name, row in rows.items()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
