import torch
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.teams import TeamConfig, Teams
from teamdetr.detection.teams.territories import claim, territory_distance


@given(seed=st.integers(0, 1000), count=st.integers(1, 40), is_contested=st.booleans())
def test_every_proposal_gets_one_query_and_the_best_choose_first(seed, count, is_contested):
    distance = torch.rand(2, count, count, generator=torch.Generator().manual_seed(seed))
    if is_contested:  # all want the same queries
        distance = distance[:, :1].expand(-1, count, -1)
    for costs, taken in zip(distance, claim(distance).tolist(), strict=True):
        assert sorted(taken) == list(range(count))
        free = list(range(count))
        for proposal in range(min(count, 6)):
            nearest = min(free, key=lambda query: costs[proposal, query])
            assert taken[nearest] == proposal
            free.remove(nearest)


def test_a_proposal_goes_to_its_own_team_then_to_the_nearest_place_and_overflows_to_a_neighbour():
    teams = Teams(TeamConfig(shares=(0.5, 0.25, 0.25)), 4)
    anchors = torch.tensor(
        [[0.1, 0.1, 0.1, 0.1], [0.9, 0.9, 0.1, 0.1], [0.5, 0.5, 0.3, 0.3], [0.8, 0.8, 0.6, 0.6]]
    )
    small = [[0.8, 0.8, 0.1, 0.1], [0.7, 0.7, 0.1, 0.1], [0.8, 0.8, 0.15, 0.15]]
    proposals = torch.tensor([[*small, [0.1, 0.1, 0.7, 0.7]]])
    assert claim(territory_distance(proposals, anchors, teams, (100, 100))).tolist() == [[1, 0, 2, 3]]
