import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.engine import loading
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.schedule import Schedule, ScheduleState, lr_factor
from teamdetr.engine.task import BatchRequest


def simulate(samples=100, *, start=0.0, step=0.1, validation=1.0, guess=0.0, reserve=0.0, **settings):
    """Run a schedule against an imaginary clock. Returns it, each step's rate, and each validation."""
    schedule = Schedule(TrainConfig(**settings), samples, guess, ScheduleState())
    schedule.reserve_seconds = reserve
    schedule.record_start(start)
    rates, marks, state = [], [], schedule.state
    while not marks or marks[-1][1] < 1:
        if (mark := schedule.validation_due()) is not None:
            marks.append((state.step, mark))
            schedule.record_validation(state.seconds + validation)
        else:
            before = state.progress
            rates.append(schedule.lr)
            schedule.record_step(state.seconds + (step(state) if callable(step) else step))
            assert before < state.progress <= 1
    return schedule, rates, marks


def test_warm_up_then_cosine_equals_pytorchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60, eta_min=0.02)
    expected = [(step + 1) / 10 for step in range(10)] + [1.0] * 30
    for _ in range(60):
        expected.append(cosine.get_last_lr()[0])
        optimizer.step()
        cosine.step()
    _, rates, _ = simulate(epochs=10, batch_size=10, lr=1, warmup=0.1, decay_start=0.4)
    assert rates == pytest.approx(expected)


def test_linear_decay_is_half_way_down_in_its_middle():
    config = TrainConfig(decay="linear", decay_start=0.2, decay_to=0.1)
    assert lr_factor(config, 0.6, 0.01) == pytest.approx(0.55)


@given(st.sampled_from([(8, 12), (40, 50)]), st.integers(16, 200), st.integers(2, 16))
def test_the_papers_drop_and_validations_fall_exactly_on_epochs(drop_of, samples, batch):
    drop, epochs = drop_of
    paper = {
        "warmup": 0,
        "decay": "step",
        "decay_start": drop / epochs,
        "decay_to": 0.1,
        "validations": "epoch",
    }
    _, rates, marks = simulate(samples, epochs=epochs, batch_size=batch, lr=1, **paper)
    assert rates == [1 if step * batch < drop * samples else 0.1 for step in range(len(rates))]
    assert marks == [(-(-epoch * samples // batch), epoch / epochs) for epoch in range(1, epochs + 1)]


@pytest.mark.parametrize(("epochs", "expected"), [(0.5, 1), (1, 1), (3, 3), (100, 8)])
def test_validations_are_spread_over_the_run(epochs, expected):
    _, _, marks = simulate(epochs=epochs)
    assert [mark for _, mark in marks] == [(n + 1) / expected for n in range(expected)]


@pytest.mark.parametrize("validation", [0.5, 5, 30])
@pytest.mark.parametrize("guess_error", [0, 0.3, 1.1])
@pytest.mark.parametrize(
    "step", [0.1, lambda state: 4 if state.step == 0 else 0.1 if state.progress < 0.5 else 0.4]
)
def test_the_schedule_completes_just_within_its_minutes(validation, guess_error, step):
    guess = guess_error * validation / 0.1 * 16
    schedule, rates, _ = simulate(
        minutes=5, start=20, reserve=10, step=step, validation=validation, guess=guess
    )
    assert 280 < schedule.state.seconds <= 290
    assert max(rates) == schedule.config.lr and rates[-1] < 0.021 * schedule.config.lr
    assert schedule.state.all_validation_seconds <= max(0.08 * 300, validation) + validation + 1e-6


def test_a_guess_that_is_far_too_high_is_corrected_if_trying_is_affordable():
    for validation, earliest_end in ((5, 290), (30, 200)):
        schedule, _, _ = simulate(minutes=5, validation=validation, guess=3 * validation / 0.1 * 16)
        assert earliest_end < schedule.state.seconds <= 300


def test_a_run_with_no_time_left_still_takes_a_step_and_validates():
    _, rates, marks = simulate(minutes=0.1, start=30)
    assert len(rates) == 1 and marks == [(1, 1.0)]


def test_checkpoints_come_by_time_unless_they_are_slow_to_write():
    schedule = Schedule(TrainConfig(epochs=1), 10**6, 0, ScheduleState())
    due = []
    for now in range(1, 500):
        schedule.record_step(max(now, schedule.state.seconds))
        if schedule.checkpoint_due():
            due.append(now)
            schedule.record_checkpoint(now + (10 if len(due) == 2 else 0))
    assert due == [60, 120, 380, 440]


@pytest.mark.parametrize(("world", "accumulation"), [(1, 1), (1, 3), (2, 1), (3, 2)])
def test_every_division_of_the_work_takes_the_same_stream(monkeypatch, world, accumulation):
    monkeypatch.setattr(loading.processes, "world_size", lambda: world)
    taken = []
    for rank in range(world):
        monkeypatch.setattr(loading.processes, "rank", lambda rank=rank: rank)
        schedule = Schedule(
            TrainConfig(epochs=2, batch_size=7, accumulation=accumulation), 10, 0, ScheduleState()
        )
        taken += [
            (request.step, sample)
            for request in loading.batch_requests(schedule, accumulation)
            for sample in request.samples
        ]
    assert sorted(taken) == [(sample // 7, sample) for sample in range(21)]


def test_each_epoch_takes_every_item_once_in_an_order_of_its_own():
    def order(seed, epoch):
        return loading.sample_indices(
            BatchRequest(seed=seed, step=0, samples=range(epoch * 20, epoch * 20 + 20), progress=0), 20
        )

    arguments = [order(seed, epoch) for seed, epoch in itertools.product((0, 1), (0, 1))]
    assert all(sorted(one) == list(range(20)) for one in arguments)
    assert len(set(map(tuple, arguments))) == 4
