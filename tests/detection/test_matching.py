import itertools

import pytest
import torch

from teamdetr.detection.models.matching import match, matching_cost
from tests.detection.reference import matched_queries
from tests.detection.tiny import random_targets


@pytest.mark.parametrize("seed", range(12))
def test_matching_pairs_as_many_as_allowed_at_the_least_cost(seed):
    torch.manual_seed(seed)
    queries, counts = 4, [seed % 6, 0, 2]
    cost = torch.randn(2, sum(counts), queries)
    allowed = [torch.rand(queries, count) < (0.4 if seed % 2 else 1) for count in counts]
    matches = match(cost, random_targets(counts), allowed)
    chosen = matched_queries(matches, sum(counts))
    assert matches.surplus == (chosen[0] < 0).sum()

    def worth(choice, costs):
        pairs = [(n, q) for n, q in enumerate(choice) if q >= 0]
        return -len(pairs), sum(costs[n, q].item() for n, q in pairs)

    for layer in range(2):
        per_image = zip(cost[layer].split(counts), allowed, chosen[layer].split(counts), strict=True)
        for costs, mask, found in per_image:
            options = [[-1, *column.nonzero().flatten().tolist()] for column in mask.T]
            valid = [
                choice
                for choice in itertools.product(*options)
                if all(choice.count(query) <= 1 for query in range(queries))
            ]
            assert tuple(found.tolist()) in valid
            assert worth(found.tolist(), costs) == pytest.approx(min(worth(c, costs) for c in valid))


def test_a_diverged_model_is_still_matched():
    targets = random_targets([2, 1])
    nans = torch.full((1, 2, 5, 4), torch.nan)
    assert match(matching_cost(nans, nans, targets), targets).objects.tolist() == [[0, 1, 2]]
