"""From a file's bytes to JSON. One thread runs the model, while others decode images and encode answers."""

import asyncio
import base64
import io
import json
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, predict, tile_of
from teamdetr.runtime.cores import thread_count
from teamdetr.web.serve.config import ServerConfig

_ACCELERATOR_BATCH = 16
_MOST_DECODERS = 4
_PREVIEW_SIDE = 1600


@dataclass(frozen=True)
class _Job:
    image: Image.Image
    threshold: float
    result: Future[Detections] = field(default_factory=Future)


class Pipeline:
    """Images that wait together go to an accelerator as one batch. A CPU gains nothing by that."""

    def __init__(self, predictor: Predictor, config: ServerConfig) -> None:
        self._predictor, self._config = predictor, config
        self.threshold = predictor.info.threshold if config.threshold is None else config.threshold
        self.device = str(getattr(predictor, "device", "cpu"))
        self._batch = 1 if self.device == "cpu" else _ACCELERATOR_BATCH
        self._waiting: deque[_Job] = deque()
        decoders = min(thread_count(), _MOST_DECODERS)
        self._decoders, self._model_thread = ThreadPoolExecutor(decoders), ThreadPoolExecutor(1)
        self._decoded = asyncio.Semaphore(2 * self._batch + decoders)  # pixels take far more room than files
        # A wrong setting or a broken model fails now, and the first request does not pay for warming up.
        self._submit(Image.new("RGB", (64, 64)), self.threshold).result()

    async def answer(self, data: bytes, threshold: float | None, preview: bool) -> str:
        """The JSON of ``Detections.to_dict`` for an image file's bytes."""
        in_thread = asyncio.get_running_loop().run_in_executor
        least = self.threshold if threshold is None else threshold

        def start() -> tuple[Future[Detections], dict[str, str]]:
            image = self._decode(data)
            return self._submit(image, least), {"preview": _data_url(image)} if preview else {}

        async with self._decoded:
            result, more = await in_thread(self._decoders, start)
            found = await asyncio.wrap_future(result)
        return await in_thread(self._decoders, lambda: json.dumps(found.to_dict() | more))

    def _decode(self, data: bytes) -> Image.Image:
        preprocessing = self._predictor.info.preprocessing
        is_tiled = tile_of(self._predictor, self._config.tile)
        load = preprocessing.load if is_tiled else preprocessing.load_small
        return load(data, max_pixels=self._config.max_pixels)

    def _submit(self, image: Image.Image, threshold: float) -> Future[Detections]:
        self._waiting.append(job := _Job(image, threshold))
        self._model_thread.submit(self._run_batch)
        return job.result

    def _run_batch(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._batch))]
        if not (jobs := [job for job in taken if job.result.set_running_or_notify_cancel()]):
            return
        images, least, config = [job.image for job in jobs], min(job.threshold for job in jobs), self._config
        try:
            every = list(predict(self._predictor, images, threshold=least, iou=config.iou, tile=config.tile))
        except Exception as error:  # these requests fail, and the server goes on
            for job in jobs:
                job.result.set_exception(error)
        else:
            for job, found in zip(jobs, every, strict=True):
                job.result.set_result(found[found.scores.astype(np.float64) >= job.threshold])


def _data_url(image: Image.Image) -> str:
    scale = min(1, _PREVIEW_SIDE / max(image.size))
    size = (max(1, round(scale * image.width)), max(1, round(scale * image.height)))
    file = io.BytesIO()
    image.resize(size, Image.Resampling.BILINEAR).save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
