"""A video under review: its frames, and the objects that are carried between key frames."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from teamdetr import InputError
from teamdetr.detection.labelling.review.finding import find
from teamdetr.detection.labelling.review.session import Review
from tests.detection.labelling.reviewing import RED, box, film, opened, save


def curved(frame, period):
    """A figure of eight, once round in so many frames, of a box that swells and shrinks."""
    angle = frame * 2 * np.pi / period
    centre = np.array([100 + 70 * np.sin(angle), 60 + 30 * np.sin(2 * angle)])
    half = np.array([14, 11]) * (1 + 0.25 * np.cos(angle))
    return [*(centre - half).tolist(), *(centre + half).tolist()]


def carried(review, image):
    return {row["id"]: row for row in review.view(image)["suggestions"].values()}


@pytest.mark.parametrize("period", [120, 40])  # the second turns too fast for any interpolation
def test_one_key_frame_in_ten_follows_a_curved_path(tmp_path, period):
    path = [curved(frame, period) for frame in range(41)]
    review, ids = opened(film(tmp_path / "clip.mkv", path))
    assert [item.id for item in find(review)] == ids
    for frame in range(0, 41, 10):
        save(review, ids[frame], objects={"a": box("red", path[frame], id=1)})
    between = [frame for frame in range(41) if frame % 10]
    boxes = torch.tensor([carried(review, ids[frame])[1]["box"] for frame in between])
    assert box_iou(boxes, torch.tensor([path[frame] for frame in between])).diag().mean() > 0.8


def test_an_object_waits_after_its_last_key_frame_and_is_gone_from_where_it_was_deleted(tmp_path):
    review, ids = opened(film(tmp_path / "clip.mkv", [RED] * 8))
    for frame in (1, 6):
        save(review, ids[frame], objects={"a": box("red", id=3)})
    save(review, ids[4], rejected={"t3": box("red", id=3)})
    kinds = [[row["carried"] for row in carried(review, image).values()] for image in ids]
    assert kinds == [[], [], ["between"], ["between"], [], [], [], ["onwards"]]
    assert review.status()["last_track"] == 3


def test_frames_are_cut_once_and_never_taken_for_another_videos(tmp_path):
    video = film(tmp_path / "clip.mkv", [RED] * 7)
    names = [item.name for item in Review(video, every=3).items.values()]
    assert names == ["clip-000000.jpg", "clip-000003.jpg", "clip-000006.jpg"]
    assert [item.frame.seconds for item in Review(video).items.values()] == [0, 0.12, 0.24]
    with pytest.raises(InputError, match="another --every"):
        Review(video, every=2)
    with pytest.raises(InputError, match="another video"):
        Review(film(video, [RED] * 3))
    (tmp_path / "text.mp4").write_text("no video")
    with pytest.raises(InputError, match="not a video"):
        Review(tmp_path / "text.mp4")
    assert sorted(path.name for path in tmp_path.glob("*frames*")) == ["clip-frames"]
