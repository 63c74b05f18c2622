import pytest
import torch
from torch import nn

from teamdetr.engine.ema import ModelEma


@pytest.mark.parametrize("steps", [300, 3000])
def test_the_average_lags_by_its_horizon_however_many_steps_there_are(steps):
    model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1))
    average = ModelEma(model, horizon=0.05)
    for step in range(1, steps + 1):
        model[0].weight.data.fill_(step / steps)
        model[1].running_mean.fill_(step / steps)
        average.update(step / steps)
    averaged = average.complete(1.0)
    # The exponential average of a ramp trails it by the time constant.
    assert averaged[0].weight.item() == pytest.approx(0.95, abs=0.002)
    assert averaged[1].running_mean.item() == pytest.approx(0.95, abs=0.002)


def test_what_is_not_trained_is_copied_exactly():
    model = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.BatchNorm1d(1))
    model.register_buffer("mask", torch.tensor([-torch.inf, 0]))
    average = ModelEma(model, horizon=0.5)
    average.update(0.5)
    model[0].weight.fill_(3)
    model[1].num_batches_tracked.fill_(7)
    model.mask[1] = 2
    torch.testing.assert_close(average.complete(0.51).state_dict(), model.state_dict(), atol=0, rtol=0)
