"""The paper's Table 2: what each part of Team DETR adds, over several seeds."""
