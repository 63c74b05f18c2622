"""A Kalman filter with constant velocity, for all tracks at once.

Its noise is in proportion to a box's size, as in SORT's descendants. So one 2 × 2 covariance, in units of a
detection's own variance, serves both axes of a track.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Tracks = NDArray[np.void]  # rows of TRACK

TRACK = np.dtype(
    [
        ("id", np.int64),  # 0 until the track is confirmed
        ("label", np.int64),  # of its last detection
        ("hits", np.int64),  # frames in which it was seen
        ("misses", np.int64),  # frames since the last of those
        ("time", np.float64),  # of the last of those; the estimates below are for that moment
        ("centre", np.float64, 2),  # pixels
        ("size", np.float64, 2),
        ("velocity", np.float64, 2),  # pixels a second
        ("covariance", np.float64, 3),  # of the position, of both, and of the velocity
        ("first_time", np.float64),
        ("first_box", np.float64, 4),
    ]
)

_UNKNOWN_VELOCITY = 60_000.0  # its variance at birth
_POSITION_DRIFT = 10.0  # variance a second
_VELOCITY_DRIFT = 250.0  # likewise
_SWERVE = 400.0  # times that drift, for an object that moves by its own size in a frame


def born(boxes_xyxy: Array, labels: NDArray[np.int64], time: float) -> Tracks:
    tracks = np.zeros(len(boxes_xyxy), TRACK)
    tracks["label"] = labels
    tracks["hits"] = 1
    tracks["time"] = tracks["first_time"] = time
    tracks["centre"] = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    tracks["size"] = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    tracks["covariance"] = 1, 0, _UNKNOWN_VELOCITY
    tracks["first_box"] = boxes_xyxy
    return tracks


def travel(tracks: Tracks, time: float) -> Array:
    """(N, 2) how far each is expected to have gone since it was last seen."""
    return tracks["velocity"] * (time - tracks["time"])[:, None]


def boxes_at(tracks: Tracks, time: float) -> Array:
    centres = tracks["centre"] + travel(tracks, time)
    return np.hstack([centres - tracks["size"] / 2, centres + tracks["size"] / 2])


def scale(tracks: Tracks) -> Array:
    """(N,) the side of a square of the same area."""
    return np.sqrt(tracks["size"].prod(axis=1))


def corrected(tracks: Tracks, seen: Tracks) -> Tracks:
    """Each track, after the detection in the same row of ``seen``."""
    tracks = tracks.copy()
    elapsed = seen["time"] - tracks["time"]
    step = np.hypot(*tracks["velocity"].T) * elapsed / (tracks["misses"] + 1) / scale(tracks)
    drift = _VELOCITY_DRIFT * (1 + _SWERVE * step**4) * elapsed
    position, both, velocity = tracks["covariance"].T
    position = position + elapsed * (2 * both + elapsed * (velocity + drift / 3) + _POSITION_DRIFT)
    both = both + elapsed * (velocity + drift / 2)
    velocity = velocity + drift

    position_gain = position / (position + 1)
    velocity_gain = both / (position + 1)
    expected = tracks["centre"] + tracks["velocity"] * elapsed[:, None]
    surprise = seen["centre"] - expected
    tracks["centre"] = expected + position_gain[:, None] * surprise
    tracks["velocity"] += velocity_gain[:, None] * surprise
    tracks["size"] += position_gain[:, None] * (seen["size"] - tracks["size"])
    tracks["covariance"] = np.stack([position_gain, velocity_gain, velocity - velocity_gain * both], axis=1)
    tracks["label"] = seen["label"]
    tracks["time"] = seen["time"]
    tracks["hits"] += 1
    tracks["misses"] = 0
    return tracks
