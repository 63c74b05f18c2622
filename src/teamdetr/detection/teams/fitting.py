"""Teams fitted to a dataset. The paper's scale ranges, shares and τ are COCO's, and suit little else."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teamdetr.detection.teams.config import TeamConfig

_ROUNDS = 20
_MIN_RATIO = 1.3  # between the typical scales of neighbouring teams; closer ones cannot be told apart
_EVEN_SHARE = 0.3  # of the queries, dealt out equally, so that a team of rare objects is not starved
_TAU_SHARE = 0.2  # of the validation images


def fit_teams(config: TeamConfig, scales: ArrayLike, validation_images: int) -> TeamConfig:
    """``config`` with cuts, shares, anchor sizes and τ that suit these objects, keeping the number of teams.

    ``scales`` holds sqrt(w·h) of each training object, as a share of its image. Teams are k-means clusters
    of the logarithm of scale. τ is a fifth of ``validation_images``, the images that extraction watches.

    Example:
        >>> fit_teams(TeamConfig(), [0.02, 0.02, 0.08, 0.32], validation_images=50).cuts
        (0.04, 0.16)
    """
    scales = np.asarray(scales, np.float64)
    tau = int(np.clip(round(_TAU_SHARE * validation_images), 1, config.tau))
    config = replace(config, tau=tau, late_tau=min(tau, config.late_tau))
    count = len(config.shares)
    if not len(scales) or config.scale != "relative":
        return config
    logs = np.log(np.clip(scales, 2e-3, 1))
    centres = np.quantile(logs, (np.arange(count) + 0.5) / count)
    for _ in range(_ROUNDS):
        team = np.searchsorted((centres[1:] + centres[:-1]) / 2, logs)
        members = [logs[team == k] for k in range(count)]
        centres = np.array([own.mean() if len(own) else centres[k] for k, own in enumerate(members)])
    for k in range(1, count):
        centres[k] = max(centres[k], centres[k - 1] + np.log(_MIN_RATIO))
    centres -= max(0, centres[-1])
    cuts = (centres[1:] + centres[:-1]) / 2
    found = np.bincount(np.searchsorted(cuts, logs), minlength=count) / len(logs)
    shares = (1 - _EVEN_SHARE) * found + _EVEN_SHARE / count
    return replace(config, cuts=_tidy(np.exp(cuts)), shares=_tidy(shares), sides=_tidy(np.exp(centres)))


def _tidy(values: NDArray[np.float64]) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)
