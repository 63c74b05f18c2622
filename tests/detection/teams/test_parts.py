import itertools
import subprocess
import sys
import textwrap

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.teams import PreferenceTracker, TeamConfig, Teams, position_loss
from teamdetr.errors import InputError


@given(st.lists(st.integers(1, 50), min_size=1, max_size=6), st.integers(6, 1000))
def test_any_number_of_teams_shares_out_every_query(weights, num_queries):
    shares = tuple(weight / sum(weights) for weight in weights)
    cuts = tuple(team / len(shares) for team in range(1, len(shares)))
    teams = Teams(TeamConfig(cuts=cuts, shares=shares), num_queries)
    assert sum(teams.sizes) == num_queries
    assert min(teams.sizes) >= 1
    if min(shares) * num_queries >= 1:
        assert all(
            abs(size - share * num_queries) < 1 for size, share in zip(teams.sizes, shares, strict=True)
        )
    assert torch.equal(teams.of_objects(teams.initial_anchors()), teams.of_query)


def test_absolute_scales_are_in_pixels():
    teams, box = Teams(TeamConfig(scale="absolute"), 20), torch.tensor([[0.5, 0.5, 0.25, 0.25]])
    assert [teams.of_objects(box, (side, side)).item() for side in (511, 512, 1023, 1024)] == [0, 1, 1, 2]
    assert teams.config.anchor_sides == (0.1, 0.3, 0.6)


def test_without_grouping_every_query_may_take_every_object():
    teams = Teams(TeamConfig(grouping=False), 5)
    assert (teams.sizes, teams.mask) == ((5,), None)
    assert teams.allowed(torch.rand(7, 4)).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shares": (0.65, 0.25, 0.15)}, "sum to 1"),
        ({"cuts": (0.4, 0.2)}, "must rise"),
        ({"cuts": (128, 256)}, "absolute"),
        ({"cuts": (0.3,)}, "together"),
        ({"sides": (0.1,)}, "per team"),
        ({"tau": 0}, "at least 1"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        TeamConfig(**settings)


def test_a_box_exactly_on_its_anchor_gives_no_nan():
    anchors = torch.tensor([[0.5, 0.5, 0.1, 0.1], [0.1, 0.1, 0.1, 0.1]], requires_grad=True)
    loss = position_loss(torch.tensor([[[0.5, 0.5, 0.3, 0.3], [0.4, 0.5, 0.1, 0.1]]]), anchors)
    loss.backward()
    assert loss.item() == pytest.approx(0.5)
    torch.testing.assert_close(anchors.grad, torch.tensor([[0, 0, 0, 0], [-0.6, -0.8, 0, 0]]))


@given(st.integers(1, 12), st.integers(1, 9), st.integers(0, 30))
def test_preferences_do_not_depend_on_how_images_are_divided(tau, batch_size, first_share):
    torch.manual_seed(0)
    scores, boxes = torch.randint(3, (30, 4)).float(), torch.rand(30, 4, 4)  # many ties
    trackers = PreferenceTracker(tau), PreferenceTracker(tau)
    for tracker, images in zip(trackers, torch.randperm(30).tensor_split([first_share]), strict=True):
        for batch in images.split(batch_size):
            tracker.update(scores[batch], boxes[batch])
            assert sum(map(len, tracker._candidates)) < 2 * tau
    trackers[0].merge(trackers[1])
    whole = PreferenceTracker(tau)
    whole.update(scores, boxes)
    assert torch.equal(trackers[0].anchors(boxes[0]), whole.anchors(boxes[0]))

    best = sorted(zip(scores[:, 0].tolist(), boxes[:, 0].tolist(), strict=True), reverse=True)[:tau]
    torch.testing.assert_close(whole.anchors(boxes[0])[0], torch.tensor([box for _, box in best]).mean(0))


def test_a_query_with_no_finite_candidate_keeps_its_anchor():
    current, boxes, tracker = torch.rand(2, 4), torch.rand(2, 2, 4), PreferenceTracker(5)
    assert torch.equal(tracker.anchors(current), current)
    tracker.update(torch.tensor([[torch.nan, 1.0], [-torch.inf, -torch.inf]]), boxes)
    assert torch.equal(tracker.anchors(current), torch.stack([current[0], boxes[0, 1]]))


@pytest.mark.slow
def test_processes_pool_their_preferences_and_their_object_counts(tmp_path):
    script = """
        import sys, torch
        from teamdetr.detection.models.losses import normaliser
        from teamdetr.detection.models.structures import Targets
        from teamdetr.detection.teams import PreferenceTracker

        rank = int(sys.argv[1])
        store = torch.distributed.FileStore(sys.argv[2], 2)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
        tracker = PreferenceTracker(2)
        tracker.update(torch.tensor([[rank], [5.0]]), torch.tensor([9.0, rank]).view(2, 1, 1).expand(2, 1, 4))
        tracker.synchronize()
        objects = Targets(boxes=torch.rand(5 * rank, 4), labels=torch.zeros(5 * rank), size=(1, 1))
        print(tracker.anchors(torch.zeros(1, 4))[0, 0].item(), float(normaliser([objects])))
        torch.distributed.destroy_process_group()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    ranks = [
        subprocess.Popen([*command, r, tmp_path / "store"], stdout=subprocess.PIPE, text=True) for r in "01"
    ]
    try:
        assert [rank.communicate(timeout=300)[0].split()[-2:] for rank in ranks] == [["0.5", "2.5"]] * 2
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("seed", range(3))
def test_an_overfull_team_matches_its_cheapest_objects(seed):
    teams = Teams(TeamConfig(cuts=(0.3,), shares=(0.5, 0.5)), 4)
    boxes = torch.tensor([[0.5, 0.5, 0.1, 0.1]] * 3 + [[0.5, 0.5, 0.6, 0.6]])
    cost = torch.rand(4, 4, generator=torch.Generator().manual_seed(seed))
    queries, objects = teams.match(cost, boxes)
    small = min(cost[0, a] + cost[1, b] for a, b in itertools.permutations(range(3), 2))
    assert len(queries) == 3
    assert cost[queries, objects].sum() == pytest.approx(small + cost[2:, 3].min())


def test_boxes_in_pixels_are_refused():
    with pytest.raises(InputError, match="shares of the image"):
        Teams(TeamConfig(), 10).allowed(torch.tensor([[120.0, 80, 30, 40]]))


def test_a_full_team_overflows_to_the_next_if_that_has_a_cost():
    boxes = torch.tensor([[0.3, 0.3, 0.5, 0.5], [0.7, 0.7, 0.6, 0.6]])
    cost = torch.tensor([[2.0, 1.0]] * 3 + [[2.5, 0.5]])  # of two small queries, a medium and a large one
    config = TeamConfig(shares=(0.5, 0.25, 0.25), overflow_cost=1.0)
    queries, objects = Teams(config, 4).match(cost, boxes)
    assert (queries.tolist(), objects.tolist()) == ([2, 3], [0, 1])
