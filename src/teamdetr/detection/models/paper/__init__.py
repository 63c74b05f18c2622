"""The detectors of the paper's Table 1, exactly as published."""
