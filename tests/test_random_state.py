import random

import numpy as np
import pytest
import torch

from tests.example_files import MAKERS


def seed():
    for seeding in (random.seed, np.random.seed, torch.manual_seed):
        seeding(7)


def next_numbers():
    return random.random(), np.random.random(), torch.rand(()).item()


@pytest.mark.parametrize("run", ["runs/first", "runs/captions", "runs/en-de", "runs/shapes"])
def test_training_leaves_the_callers_random_numbers_alone(tmp_path, run):
    def made(name):
        MAKERS[name](tmp_path / name, made)
        return tmp_path / name

    seed()
    expected = next_numbers()
    seed()
    made(run)
    assert next_numbers() == expected
