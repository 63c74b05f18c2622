"""A container's CPU quota, on a simulated host with 64 cores."""

import os
from functools import partial

import pytest
import torch

from teamdetr.engine.loading import _thread_count
from teamdetr.runtime import cores, cpu
from teamdetr.runtime.devices import choose_device


@pytest.fixture
def container(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def enter(groups, files):
        for name, text in {"cgroup": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return enter


def version_1(quota, folder="cpu"):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "5000 50000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pods/one", {"pods/cpu.max": "250000 100000", "pods/one/cpu.max": "800000 100000"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/", version_1("400000"), 4),
        ("1:cpu:/jobs/7", version_1("-1") | version_1("600000", "cpu/jobs/7"), 6),
        ("1:cpu:/", version_1("-1"), 64),
    ],
)
def test_the_tightest_quota_above_the_process_counts(container, groups, files, expected):
    container(groups, files)
    assert cores.usable_cores() == cores.thread_count() == expected


def test_affinity_counts_without_any_control_group_and_the_users_choice_wins(container, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 5, 7})
    for chosen, expected in (("", 3), ("0", 3), ("many", 3), ("8", 8), ("4,2", 4)):
        monkeypatch.setenv("OMP_NUM_THREADS", chosen)
        assert (cores.usable_cores(), cores.thread_count()) == (3, expected)


def test_torch_and_the_loaders_keep_to_the_quota(container, request):
    container("0::/", {"cpu.max": "300000 100000"})
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    cpu.limit_threads.cache_clear()
    for expected in (3, 5):  # the second time, the five threads are the caller's own choice
        torch.set_num_threads(5)
        choose_device("cpu")
        assert torch.get_num_threads() == expected
    assert _thread_count(None, torch.device("cuda")) == 2
