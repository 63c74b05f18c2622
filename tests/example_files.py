"""Files that examples in docstrings may name. A maker gets its path, and ``made(name)`` for the others."""

import shutil

import numpy as np
from PIL import Image

import teamdetr


def scenes(path, made):
    from tests.detection import quick

    quick.scenes(path)


def photos(path, made):
    shutil.copytree(made("scenes") / "images" / "test", path)


def photo(path, made):
    with Image.open(min(made("photos").iterdir())) as image:
        image.convert("RGB").save(path)


def clip(path, made):
    import av

    with av.open(path, "w") as video, Image.open(made("photo.jpg")) as image:
        stream = video.add_stream("mpeg4", rate=10, width=image.width, height=image.height)
        for shift in range(6):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, shift, axis=1), "rgb24")))
        video.mux(stream.encode())


def first_run(path, made):
    from tests.detection import quick

    teamdetr.train(made("scenes"), out=path, epochs=1, set=quick.NANO)


def exported(path, made):
    teamdetr.Detector.load(made("runs/first")).export(path)


MAKERS = {
    "scenes": scenes,
    "photos": photos,
    "photo.jpg": photo,
    "clip.mp4": clip,
    "runs/first": first_run,
    "model.onnx": exported,
}
