"""What rotated boxes or keypoints cost in the time to predict.

    python benchmarks/shapes_speed.py DATA WITH-SHAPES BOXES-ONLY

The two are models or runs, as `accuracy.py --shapes --contenders team-nano boxes-only` leaves them.
"""

import argparse
from functools import partial

from common.timing import interleaved, machine, medians, ratio

from teamdetr import Detector
from teamdetr.detection.data.reading import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "shapes", "boxes"):
        parser.add_argument(name)
    options = parser.parse_args()
    images = [sample.image() for sample in read_dataset(options.data).splits["val"][:10]]
    models = {name: Detector.load(getattr(options, name), "cpu") for name in ("shapes", "boxes")}
    seconds = interleaved({name: partial(model.predict, images) for name, model in models.items()}, rounds=7)
    each = ", ".join(
        f"{name} {1000 * total / len(images):.0f} ms" for name, total in medians(seconds).items()
    )
    print(f"{machine()}\n{each}: {ratio(seconds['shapes'], seconds['boxes'])}")


if __name__ == "__main__":
    main()
