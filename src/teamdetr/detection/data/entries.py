"""From a sample to what a format's writer takes."""

from collections.abc import Mapping, Sequence

from teamdetr.detection.core.columns import Json
from teamdetr.detection.data.annotations import Entry, annotations_of
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.paths import Match


def entry_of(
    sample: Sample,
    name: str,
    classes: Sequence[str],
    has_model: bool = False,
    layouts: Mapping[str, Json] | None = None,
) -> Entry:
    """The image is to be written under ``name``. With ``has_model``, scores mark it as model-labelled."""
    layouts = layouts or {}
    regions = sample.regions
    has_scores = has_model and regions.scores is not None
    regions = regions.with_columns(**{name: regions.column(name) for name in layouts}).laid_out(layouts)
    return Entry(
        image=Match(name),
        source=sample.path,
        boxes=annotations_of(regions, classes, len(regions) - len(sample.objects)),
        image_id=sample.image_id if sample.truth.category_ids else None,
        recorded_size=(sample.width, sample.height),
        category_ids=sample.truth.category_ids,
        is_model_labelled=(sample.is_model_labelled or has_scores) and not sample.is_accepted,
        is_accepted=sample.is_accepted,
        group=sample.group,
        unlabelled_classes=sample.unlabelled_classes,
        digest=sample.digest,
    )
