"""Run as a module, by test_simulated_device.py: takes each model through training and prediction there."""

import json
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch

import teamdetr
from teamdetr.detection.data.synthetic import generate_dataset
from teamdetr.engine import session, stepping
from teamdetr.runtime import devices
from tests import simulated_device
from tests.detection import quick
from tests.detection.shapes.darts import write_darts
from tests.detection.tiny import FAMILIES

CASES = {name: quick.DAB | {"model": name, "architecture.denoising.slots": 12} for name in FAMILIES}
CASES["team-nano"] = quick.NANO | {"architecture.masks": True, "thaw": 0.5, "reuse": 2}
CASES["shapes"] = quick.NANO | {"architecture.rotated": True, "architecture.keypoints": True}


def try_case(settings, data, out):
    waits = []

    def step(stepper, *args, original=stepping.Stepper.step, **kwargs):
        simulated_device.waits.clear()
        terms = original(stepper, *args, **kwargs)
        waits.append(dict(simulated_device.waits))
        return terms

    with mock.patch.object(stepping.Stepper, "step", step):
        settings = settings | {"train.device": "auto", "train.validations": 1}
        there = teamdetr.train(data, out=out, epochs=1, image_size=64, batch_size=2, set=settings)
    image = next(data.rglob("*.[jp][pn]g"))
    return {
        "device": next(there.module.parameters()).device.type,
        "waits": waits[-1],
        "there": there.predict(image, 0).scores[:3].tolist(),
        "here": teamdetr.Detector.load(out, "cpu").predict(image, 0).scores[:3].tolist(),
    }


def refuse_to_fall_back(device, error):
    raise error


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    device = simulated_device.register()
    devices._find = lambda name: torch.device("cpu") if name == "cpu" else device
    # A subclass cannot make views in inference mode.
    torch.inference_mode = lambda mode=True: torch.no_grad() if mode else torch.enable_grad()
    devices.fall_back = session.fall_back = refuse_to_fall_back
    data = generate_dataset(folder / "data", quick.SCENES, train=4, val=2, masks=True)
    darts = write_darts(folder / "darts", train=4, val=2)
    results = {}
    for name in sys.argv[2:] or CASES:
        try:
            results[name] = try_case(CASES[name], darts if name == "shapes" else data, folder / name)
        except Exception:
            results[name] = {"error": traceback.format_exc()}
    (folder / "results.json").write_text(json.dumps(results))
