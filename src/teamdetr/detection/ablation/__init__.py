"""Paired comparisons over seeds: the paper's Table 2, or any variants of a run."""
