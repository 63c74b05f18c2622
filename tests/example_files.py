"""Files that examples in docstrings may name. A maker gets its path, and ``made(name)`` for the others."""

import shutil

import numpy as np
from PIL import Image

import teamdetr
from teamdetr import captioning, pointclouds
from tests.captioning import test_captioning
from tests.detection import quick
from tests.translation import test_translating


def scenes(path, made):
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
    teamdetr.train(made("scenes"), out=path, epochs=1, set=quick.NANO)


def exported(path, made):
    teamdetr.Detector.load(made("runs/first")).export(path)


def captioned(path, made):
    path.mkdir()
    test_captioning.write_flickr(path, {"train": 6, "dev": 3})


def captions_run(path, made):
    captioning.train(made("captioned"), out=path, epochs=1, config=test_captioning.TINY)


def corpus(path, made):
    path.mkdir()
    for split, count in (("train", 30), ("val", 5)):
        test_translating.write_pairs(path, split, count)


def translation_run(path, made):
    test_translating.train(made("corpus"), path, epochs=1)


def clouds(path, made):
    for label, sides in (("ball", (1, 1, 1)), ("rod", (0.1, 0.1, 1))):
        (path / label).mkdir(parents=True)
        for seed in range(3):
            np.savetxt(path / label / f"{seed}.xyz", np.random.default_rng(seed).normal(size=(60, 3)) * sides)


def shapes_run(path, made):
    pointclouds.train(made("clouds"), out=path, epochs=1)


MAKERS = {
    "captioned": captioned,
    "runs/captions": captions_run,
    "corpus": corpus,
    "runs/en-de": translation_run,
    "clouds": clouds,
    "runs/shapes": shapes_run,
    "scenes": scenes,
    "photos": photos,
    "photo.jpg": photo,
    "clip.mp4": clip,
    "runs/first": first_run,
    "model.onnx": exported,
}
