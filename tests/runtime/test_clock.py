from types import SimpleNamespace

import pytest

from teamdetr.runtime import clock


@pytest.fixture
def machine(monkeypatch):
    """A machine whose time passes only when told to."""
    now = SimpleNamespace(wall=100.0, worked=5.0)
    monkeypatch.setattr(clock, "_beat", lambda reference: None)
    monkeypatch.setattr(clock, "_clocks", clock.weakref.WeakSet())
    monkeypatch.setattr(clock.Clock, "_read", staticmethod(lambda: (now.wall, now.worked)))
    return now


def test_downloads_do_not_count(machine):
    running = clock.Clock()
    machine.wall += 1
    with clock.paused(), clock.paused():
        machine.wall += 2
    machine.wall += 0.5
    assert running.seconds() == 1.5


def test_sleep_does_not_count_but_a_long_computation_does(machine):
    running = clock.Clock(10)
    machine.wall += 3600
    assert running.seconds() == 10
    machine.wall += 20
    machine.worked += 19
    assert running.seconds() == 30
