"""Timing that the benchmarks share: contestants take turns, so that a drifting machine favours none."""

import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch


def interleaved(
    contestants: Mapping[str, Callable[[], object]],
    rounds: int,
    *,
    warmups: int = 1,
    pause: float = 0.0,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, list[float]]:
    """The seconds of each call, by contestant. The order is reversed in every other round.

    ``pause`` lets one library's threads stop spinning before another's start.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for turn in range(-warmups, rounds):
        for name in list(contestants)[:: -1 if turn % 2 else 1]:
            time.sleep(pause)
            _wait_for_gpu()
            start = clock()
            contestants[name]()
            _wait_for_gpu()
            if turn >= 0:
                seconds[name].append(clock() - start)
    return seconds


def medians(seconds: Mapping[str, Sequence[float]]) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in seconds.items()}


def ratio(slower: Sequence[float], faster: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(slower, faster, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def matmul_rate(side: int = 2048, rounds: int = 3) -> float:
    """The best float32 operations a second of a large matrix product, on PyTorch's threads."""
    a, result = torch.randn(side, side), torch.empty(side, side)
    return 2 * side**3 / min(interleaved({"": lambda: torch.mm(a, a, out=result)}, rounds)[""])


def machine() -> str:
    system = f"{platform.system()} {platform.machine()}"
    return f"{system}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown. A row is printed as soon as it is made."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
