import numpy as np
import pytest
from PIL import Image, ImageDraw

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.training.symmetry import suited_flips


def arrows(folder, angle_of, count=120):
    """Triangles of two classes, in two colours unless their direction tells them apart."""
    rng, samples = np.random.default_rng(0), []
    for number in range(count):
        label = number % 2
        angle, colour = angle_of(label, rng)
        corners = 16 + 16j + np.array([15, -10 + 9j, -10 - 9j]) * np.exp(1j * (angle + 0.1 * rng.normal()))
        image = Image.new("RGB", (32, 32))
        ImageDraw.Draw(image).polygon([(z.real, z.imag) for z in corners], colour)
        image.save(folder / f"{number}.png")
        samples.append(new_sample(folder / f"{number}.png", (32, 32), [0, 0, 32, 32], [label]))
    return samples


def left_or_right(label, rng):
    return np.pi * label, "white"


def upright(label, rng):
    return np.pi / 2, ("red", "blue")[label]


def any_way(label, rng):
    return rng.uniform(0, 2 * np.pi), ("red", "blue")[label]


@pytest.mark.parametrize(
    ("kind", "wanted"), [(left_or_right, {"mirror": 0}), (upright, {}), (any_way, {"flip": 0.5})]
)
def test_flips_follow_the_objects(kind, wanted, tmp_path):
    assert suited_flips(arrows(tmp_path, kind, count=250)) == wanted


def test_a_few_objects_change_nothing(tmp_path):
    assert suited_flips(arrows(tmp_path, left_or_right, count=20)) == {}
