"""Detection, as the engine sees it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from teamdetr.console import log
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.provenance import short_digests
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.splits import SPLIT_FILE, save_split
from teamdetr.detection.evaluation.metrics import scored_columns
from teamdetr.detection.evaluation.tables import summary_line
from teamdetr.detection.evaluation.thresholds import calibrate, least_iou
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.heads import head_name
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.detection.teams import PreferenceTracker
from teamdetr.detection.training.feature_cache import Batches, Loaded
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.detection.training.shapes import with_shapes
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.engine.task import BatchRequest, ParameterGroup, Task, Validation
from teamdetr.errors import TeamDetrError
from teamdetr.runtime.cpu import trim_memory

_REPORT_SECONDS = 5.5
_REPORT_IMAGE_SECONDS = 0.004  # to count the mistakes in one image
_CHANCE_AP = 0.01
_IOU_IMAGES = 2000  # enough to tell how much objects overlap
_MASK_SECONDS = 0.06  # to score the masks of one image


class DetectionTask(Task[Loaded]):
    model: DetectionModel

    def __init__(
        self,
        model: DetectionModel,
        info: ModelInfo,
        settings: DetectionSettings,
        *,
        dataset: Dataset,
        batches: Batches,
        validation: ValidationPass,
        preference: ValidationPass,
        device: torch.device,
    ) -> None:
        """``preference`` is the pass that preference extraction watches; usually it is ``validation``."""
        self.model, self._info, self._settings = model, info, settings
        self._batches, self._validation, self._preference = batches, validation, preference
        self.samples_per_epoch = batches.images.image_count
        self.validation_cost = 0.5 * validation.passes
        self.reserve_seconds = _MASK_SECONDS * validation.passes if info.masks else 0.0
        if settings.report:  # which scores the masks again
            self.reserve_seconds *= 2
            self.reserve_seconds += _REPORT_SECONDS + _REPORT_IMAGE_SECONDS * len(validation.samples)
        if model.has_proposals and any(len(sample.objects) for sample in validation.samples):
            self.chance_score = _CHANCE_AP
        self._dataset, self._device = dataset, device
        if settings.classifiers_only:
            classifiers = set(model.class_keys())
            for name, parameter in model.named_parameters():
                parameter.requires_grad_(name in classifiers)
        self._thawing = [p for p in model.backbone.parameters() if p.requires_grad]
        self._new_anchors: Tensor | None = None
        self._found: list[Detections] | None = None  # in the latest validation
        self._kept: list[Detections] | None = None  # by the model that was saved
        labelled = [*dataset.splits["train"][:_IOU_IMAGES], *validation.samples]
        self._least_iou = least_iou(with_shapes(sample.objects, info.columns) for sample in labelled)
        self._quick_columns = [name for name in info.columns if not COLUMNS[name].is_slow]
        self._passes = 0  # since the last extraction
        self._is_frozen = self._freezes_at(0.0)
        self.on_progress(0.0)
        trim_memory()  # of the set-up, whose batches are larger than a step's

    def parameter_groups(self) -> list[ParameterGroup]:
        """The paper decays every tensor. The default recipe spares biases, norms and anchors."""
        groups: dict[tuple[bool, bool, float], list[nn.Parameter]] = {}
        settings = self._settings
        # What no pretrained head has learned:
        new = (*self.model.class_keys(), *map(head_name, self.model.config.column_names))
        for name, parameter in self.model.named_parameters():
            decays = settings.recipe == "paper" or (parameter.ndim > 1 and name != self.model.anchor_key())
            in_backbone = name.startswith("backbone.")
            scale = settings.classifier_lr if name.startswith(new) else 1.0
            if in_backbone:
                scale = settings.backbone_lr
            groups.setdefault((in_backbone, decays, scale), []).append(parameter)
        return [
            ParameterGroup(
                parameters=parameters,
                lr_scale=scale,
                decays=decays,
                muon=not in_backbone,
            )
            for (in_backbone, decays, scale), parameters in groups.items()
        ]

    def on_progress(self, progress: float) -> None:
        was_frozen, self._is_frozen = self._is_frozen, self._freezes_at(progress)
        for parameter in self._thawing:
            parameter.requires_grad_(not self._is_frozen)
        self.loader_share = self._batches.loader_share if self._is_frozen else 0
        if not self._is_frozen:
            self._batches.drop_cache()
        if was_frozen and not self._is_frozen:  # the stored features make room for the backbone's gradients
            self._validation.forget_features()
            trim_memory()

    def _freezes_at(self, progress: float) -> bool:
        return progress < self._settings.thaw or self._settings.thaw == 1

    def batch(self, request: BatchRequest) -> Loaded:
        return self._batches.load(request, self._freezes_at(request.progress))

    def loss(self, model: nn.Module, batch: Loaded) -> dict[str, Tensor]:
        self._passes += 1
        batch = self._batches.complete(batch, self._is_frozen, self._device)
        return self.model.loss(model(batch.pixels, batch.padding, batch.targets), batch.targets)

    def validate(self, model: nn.Module, progress: float) -> Validation:
        assert isinstance(model, DetectionModel)
        team, anchors, tracker = model.config.team, model.get_anchors(), None
        if team.preference and progress <= self._settings.preference_until and self._is_time_to_extract():
            self._passes = 0
            is_late = progress > self._settings.train.decay_start
            tracker = PreferenceTracker(team.late_tau if is_late else team.tau)
        is_watched = self._preference is self._validation
        watcher = tracker if is_watched else None
        columns = self._info.columns if progress >= 1 else self._quick_columns
        found = self._validation.run(model, watcher, self._is_frozen, columns)
        if tracker and not is_watched:
            self._preference.run(model, tracker, is_frozen=False)
        self._new_anchors = tracker.anchors(anchors) if tracker and anchors is not None else None

        samples = self._validation.samples
        chosen = calibrate(samples, found, self._dataset.classes, self._least_iou, self._info.class_iou)
        scores = chosen.scores
        if not self._settings.classifiers_only:  # or the kept classes, which are not validated, have no say
            self._info = replace(self._info, threshold=chosen.threshold, iou=chosen.iou)
        self._record(scores={name: scores[name] for name in ("AP", "AP50", "AP75")})
        self._found = found
        arrays = {} if anchors is None else {"anchors": anchors}
        if self._settings.log_assignments:
            arrays |= self._validation.assignments(model, self._is_frozen)
        summary = summary_line(scores)
        for word, own in scored_columns(scores).items():
            summary += f"  {word} {summary_line(own, ['AP'])}"
        deciding = [scores, *(scores[name] for name in self._quick_columns if name in scores)]
        return Validation(
            score=fmean(own["AP"] or 0.0 for own in deciding),
            metrics={**scores, "threshold": self._info.threshold, "iou": self._info.iou},
            summary=summary,
            arrays=arrays,
        )

    def state_dict(self) -> dict[str, Any]:
        known = self._info.provenance  # the parent may be gone when the run resumes
        state: dict[str, Any] = {"passes": self._passes, "parent": known.parent, "images": list(known.images)}
        if self._settings.classifiers_only:  # these are the parent's, and no validation chooses them again
            state["thresholds"] = {"threshold": self._info.threshold, "iou": self._info.iou}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._passes = state["passes"]
        images = short_digests(self._info.provenance.images, state["images"])
        self._record(parent=state["parent"], images=images)
        if self._settings.classifiers_only:
            self._info = replace(self._info, **state["thresholds"])

    def _record(self, **facts: Any) -> None:
        self._info = replace(self._info, provenance=replace(self._info.provenance, **facts))

    def _is_time_to_extract(self) -> bool:
        """The paper extracts once an epoch. A run by the clock may validate every few steps, and anchors
        moved that often, by a model that has learned nothing yet, undo its training. Territories do not.
        """
        train = self._settings.train
        if train.minutes is None or self.model.has_proposals:
            return True
        return self._passes * train.batch_size >= self.samples_per_epoch * train.accumulation

    def save(self, model: nn.Module, folder: Path) -> None:
        assert isinstance(model, DetectionModel)
        save_model(folder, model, self._info)
        self._kept = self._found

    def begin(self, run: Path) -> None:
        if not (run / SPLIT_FILE).exists():
            save_split(self._dataset, run)

    def after_validation(self, models: Sequence[nn.Module]) -> None:
        """Preference extraction. It follows saving, so a saved model has the anchors that it scored with."""
        trim_memory()
        if self._new_anchors is not None:
            for model in models:
                assert isinstance(model, DetectionModel)
                model.set_anchors(self._new_anchors)

    def finish(self, run: Path) -> None:
        """The model is safe by now, so a report that cannot be written costs only a warning."""
        if self._settings.report:
            from teamdetr.detection.report import write_training_report

            samples = self._validation.samples
            device = str(self._device)
            try:
                page = write_training_report(run, self._dataset, samples, self._kept, device=device)
                log.info(f"Report: {page}")
            except TeamDetrError as error:
                log.warning(f"No report was written. {error}")
