import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.teams import TeamConfig
from teamdetr.detection.teams.fitting import fit_teams


def test_teams_find_three_clusters_of_scale():
    fitted = fit_teams(TeamConfig(), np.repeat([0.02, 0.08, 0.5], [40, 35, 25]), validation_images=50)
    assert fitted.sides == pytest.approx((0.02, 0.08, 0.5), rel=1e-3)
    assert fitted.cuts == pytest.approx((0.04, 0.2), rel=1e-3)
    assert fitted.shares[0] > fitted.shares[1] > fitted.shares[2]
    assert fitted.tau == 10


def test_a_large_validation_split_keeps_the_papers_tau():
    fitted = fit_teams(TeamConfig(), np.array([0.1]), validation_images=5000)
    assert (fitted.tau, fitted.late_tau) == (300, 100)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_any_scales_give_teams_whose_anchors_lie_in_their_own_ranges(scales):
    fitted = fit_teams(TeamConfig(), np.array(scales), validation_images=1)
    assert np.searchsorted(fitted.cuts, fitted.sides).tolist() == [0, 1, 2]
