"""The faults of a dataset's rotated boxes and keypoints."""

from teamdetr.detection.core.columns import shape_columns
from teamdetr.detection.data.cleaning import in_words
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.paths import relative_name


def check_shapes(dataset: Dataset, name: str) -> tuple[dict[str, int], list[str]]:
    """How many objects of each split have this shape, and warnings of what is wrong."""
    column = shape_columns()[name]
    counts = dict.fromkeys(dataset.splits, 0)
    warnings = []
    every = []
    for split, samples in dataset.splits.items():
        for sample in samples:
            if (values := sample.objects.columns.get(name)) is None:
                continue
            every.append(values)
            counts[split] += int(column.is_given(values).any(axis=1).sum())
            if faults := list(
                column.faults(values, sample.objects.boxes_xyxy, (sample.width, sample.height))
            ):
                warnings.append(
                    f"{relative_name(sample.path, dataset.root)}: {in_words(faults, column.noun)}."
                )
    return counts, [*column.dataset_faults(every), *warnings] if every else []
