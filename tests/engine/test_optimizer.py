import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from teamdetr.engine.config import TrainConfig
from teamdetr.engine.optimizer import Optimizer, orthogonalise
from teamdetr.engine.task import ParameterGroup


def make_model():
    torch.manual_seed(0)
    layers = nn.Embedding(32, 32), nn.Linear(32, 48), nn.Linear(48, 32), nn.Linear(32, 48), nn.Linear(48, 2)
    return nn.Sequential(*layers)


def optimizer_for(model, groups=None, **settings):
    groups = groups or [ParameterGroup(parameters=list(model.parameters()))]
    return Optimizer(SimpleNamespace(model=model, parameter_groups=lambda: groups), TrainConfig(**settings))


def backward(model, step, factor=1.0):
    tokens = torch.randint(32, (64,), generator=torch.Generator().manual_seed(step))
    (factor * (model(tokens) - tokens[:, None] / 8).square().mean()).backward()


@pytest.mark.parametrize("clip", [0.1, None])
@pytest.mark.parametrize("loss_scale", [1.0, 1024.0])
def test_adamw_equals_pytorchs_plain_one_with_clipping(clip, loss_scale):
    ours, theirs = make_model(), make_model()
    groups = [
        ParameterGroup(parameters=list(ours[:2].parameters()), lr_scale=0.1),
        ParameterGroup(parameters=list(ours[2:].parameters()), decays=False),
    ]
    optimizer = optimizer_for(ours, groups, clip=clip, weight_decay=0.3, betas=(0.8, 0.9), eps=1e-3)
    plain_groups = [{"params": theirs[:2].parameters(), "lr": 0.001, "weight_decay": 0.3}]
    plain_groups += [{"params": theirs[2:].parameters(), "lr": 0.01, "weight_decay": 0}]
    plain = torch.optim.AdamW(plain_groups, betas=(0.8, 0.9), eps=1e-3, foreach=False)
    for step in range(5):
        backward(ours, step, loss_scale)
        backward(theirs, step)
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), clip or torch.inf)
        plain.step()
        plain.zero_grad()
        torch.testing.assert_close(optimizer.step(0.01, loss_scale), norm)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("shape", [(32, 48), (48, 32)])
def test_orthogonalising_applies_the_quintic_to_the_singular_values(shape):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left @ torch.diag_embed(values) @ right
    torch.testing.assert_close(orthogonalise(matrices).double(), expected, atol=1e-4, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25


def test_muon_follows_pytorchs_on_matrices_and_leaves_the_rest_to_adamw():
    ours, theirs, start = make_model(), make_model(), make_model()
    optimizer = optimizer_for(ours, optimizer="muon", clip=None, weight_decay=2.0)
    matrices = [layer.weight for layer in theirs[1:4]]
    rest = [p for p in theirs.parameters() if all(p is not matrix for matrix in matrices)]
    oracles = [
        torch.optim.Muon(matrices, 0.01, 2.0, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, weight_decay=2.0),
    ]
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = torch.randn(other.shape, generator=generator)
            mine.grad = other.grad.clone()
        optimizer.step(0.01)
        for oracle in oracles:
            oracle.step()
    for mine, other, before in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (mine - other).norm() < 0.03 * (other - before).norm()  # theirs iterates in bfloat16


def test_a_group_can_stay_on_adamw():
    ours, theirs = make_model(), make_model()
    optimizer_kept = optimizer_for(
        ours, [ParameterGroup(parameters=list(ours.parameters()), muon=False)], optimizer="muon"
    )
    for model, optimizer in ((ours, optimizer_kept), (theirs, optimizer_for(theirs))):
        backward(model, 0)
        optimizer.step(0.01)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["adamw", "muon"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_neither_a_bad_step_nor_saving_and_loading_leaves_a_trace(name, bad):
    unbroken, broken = make_model(), make_model()
    optimizer = optimizer_for(unbroken, optimizer=name)
    for step in range(3):
        backward(unbroken, step)
        optimizer.step(0.01)

    optimizer = optimizer_for(broken, optimizer=name)
    for step in range(3):
        backward(broken, step, bad)
        assert not optimizer.step(0.01).isfinite()
        state, optimizer = copy.deepcopy(optimizer.state_dict()), optimizer_for(broken, optimizer=name)
        optimizer.load_state_dict(state)
        backward(broken, step)
        optimizer.step(0.01)
    torch.testing.assert_close(broken.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_moments_follow_a_change_of_memory_layout():
    torch.manual_seed(0)
    pixels, plain = torch.randn(2, 3, 5, 5), nn.Conv2d(3, 4, 3)
    optimizer = optimizer_for(plain)
    plain(pixels).square().sum().backward()
    optimizer.step(0.1)
    moved = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    (resumed := optimizer_for(moved)).load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for model, its_optimizer in ((plain, optimizer), (moved, resumed)):
        model(pixels).square().sum().backward()
        its_optimizer.step(0.1)
    torch.testing.assert_close(moved.weight, plain.weight)
