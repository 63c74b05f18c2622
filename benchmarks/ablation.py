"""The paper's Table 2 at the scale of one core: the exact DAB-DETR, shrunk, on generated scenes.

    python benchmarks/ablation.py --out DIR [--seeds 3]

DIR gets the scenes and the runs of `teamdetr ablate`. The command continues where it stopped.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from teamdetr.detection.data.shapes import CLASSES
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset

# The default mix of scales is COCO's.
SCENES = SceneConfig(
    size=(80, 80), largest_size=(112, 112), objects=(2, 7), scale_range=(0.12, 0.7), classes=CLASSES[:3]
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    scenes, config = options.out / "scenes", Path(__file__).with_suffix(".yaml")
    if not scenes.exists():
        generate_dataset(scenes, SCENES, train=3000, val=200, test=1000)
    arguments = [scenes, "--config", config, "--seeds", options.seeds, "--out", options.out / "runs"]
    sys.exit(subprocess.call([sys.executable, "-m", "teamdetr", "ablate", *map(str, arguments)]))


if __name__ == "__main__":
    main()
