"""Run a model written by ``teamdetr export --end-to-end``, with only onnxruntime, NumPy and Pillow.

    python end_to_end.py model.onnx photo.jpg

It prints a line of JSON for each object. Copy it and change it freely.
"""

import json
import os
import sys

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported

import onnxruntime

model, photo = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
image = np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
boxes, scores, class_ids = session.run(["boxes", "scores", "class_ids"], {"image": image})

about = json.loads(session.get_modelmeta().custom_metadata_map["teamdetr"])
for box, score, class_id in zip(boxes.tolist(), scores.tolist(), class_ids.tolist(), strict=True):
    if score >= about["threshold"]:
        print(json.dumps({"box": box, "score": score, "label": about["classes"][class_id]}))
