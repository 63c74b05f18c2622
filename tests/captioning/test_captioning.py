import json
import shutil
from functools import partial

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from teamdetr import captioning
from teamdetr.captioning.data import open_dataset, simplify
from teamdetr.captioning.features import Backbone
from teamdetr.captioning.model import Architecture, CaptionNetwork
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image

COLOURS = ("red", "green", "blue")
TINY = {
    "architecture": {
        "backbone": "test_resnet",
        "image_size": 64,
        "width": 24,
        "dropout": 0,
        "feature_dropout": 0,
    },
    "pretrained": False,
    "batch_tokens": 150,
    "train": {"lr": 0.02, "validations": 1},
}


def write_flickr(folder, counts):
    """Noisy pictures of one colour, with two captions each."""
    (folder / "Images").mkdir()
    lines, random = [], np.random.default_rng(0)
    for split, count in counts.items():
        names = [f"{split}{number}.png" for number in range(count)]
        (folder / f"Flickr_8k.{split}Images.txt").write_text("\n".join(names))
        for number, name in enumerate(names):
            pixels = random.integers(0, 60, (20, 30, 3), dtype=np.uint8)
            pixels[..., number % 3] += 190
            Image.fromarray(pixels).save(folder / "Images" / name)
            lines += [
                f"{name}#{k}\tIt is all {COLOURS[number % 3]}{end}" for k, end in enumerate((" .", "!"))
            ]
    (folder / "Flickr8k.token.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_flickr(tmp_path_factory.mktemp("colours"), {"train": 30, "dev": 3, "test": 6})


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "colours"
    captioning.train(data, out=folder, epochs=25, config=TINY)
    return folder


def test_a_moved_model_describes_unseen_images(run, data, run_cli, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "moved")
    scores = json.loads(run_cli("caption", "eval", model, data, "--split", "test", "--json")[1])
    assert (scores["bleu4"], scores["images"]) == (pytest.approx(100), 6)
    assert "nrefs:2|case:lc" in scores["signature"]

    image = data / "Images" / "test1.png"
    status, out, _ = run_cli("caption", "run", model, image, image, "--attention-maps", tmp_path / "maps")
    assert (status, out) == (0, f"{image}\tit is all green\n" * 2)
    assert sorted(path.name for path in (tmp_path / "maps").iterdir()) == ["001-test1.png", "002-test1.png"]


def test_each_word_has_a_map_for_any_kind_of_image(run, data):
    captioner, path = captioning.Captioner.load(run), data / "Images" / "test2.png"
    for image in (path, load_image(path).convert("RGBA"), np.asarray(load_image(path))):
        caption = captioner.caption(image)
        assert (caption.text, caption.attention.shape) == ("it is all blue", (4, 2, 2))
        np.testing.assert_allclose(caption.attention.sum(axis=(1, 2)), 1, atol=1e-5)


def test_plain_trains_from_the_command_line_and_has_no_attention(data, run_cli, tmp_path):
    (tmp_path / "tiny.yaml").write_text(json.dumps(TINY))
    options = [
        "--model",
        "plain",
        "--epochs",
        1,
        "--config",
        tmp_path / "tiny.yaml",
        "--out",
        tmp_path / "run",
    ]
    assert run_cli("caption", "train", data, *options)[0] == 0
    image = data / "Images" / "test0.png"
    status, _, error = run_cli("caption", "run", tmp_path / "run", image, "--attention-maps", tmp_path)
    assert (status, "no attention" in error) == (2, True)


@pytest.mark.parametrize("attention", [False, True])
def test_only_attention_sees_more_than_the_mean_of_the_cells(attention):
    torch.manual_seed(0)
    network = CaptionNetwork(Architecture(attention=attention, width=8), 5, 9).eval()
    grids, tokens = torch.randn(2, 4, 5), torch.randint(9, (2, 3))
    pooled = grids.mean(dim=1, keepdim=True).expand_as(grids)
    assert torch.allclose(network(grids, tokens), network(pooled, tokens), atol=1e-5) != attention


def test_dinov2_gives_the_features_that_transformers_gives(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=2, image_size=70
    )
    theirs = transformers.Dinov2Model(config).eval()
    for parameter in theirs.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    theirs.save_pretrained(tmp_path)
    monkeypatch.setattr("teamdetr.captioning.features.fetch", lambda _, file: tmp_path / file)
    monkeypatch.setattr("timm.create_model", partial(timm.create_model, depth=2))

    pixels = torch.randint(256, (42, 42, 3), dtype=torch.uint8)
    normalised = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = theirs(normalised.permute(2, 0, 1)[None]).last_hidden_state[:, 1:]
    found = Backbone("facebook/dinov2-small", 42, pretrained=True)([Image.fromarray(pixels.numpy())])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "message"), [("facebook/dino-small", "Did you mean"), ("test_vit", "does not take images of 50")]
)
def test_an_unusable_backbone_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        Backbone(name, 50).extract([np.zeros((4, 4, 3), np.uint8)])


def test_captions_lose_case_and_punctuation_but_not_their_words():
    assert simplify('A dog \'s "T-shirt" , and Zoë’s - hat...') == "a dog's t-shirt and zoë's hat"


def test_the_layouts_give_the_same_photos(tmp_path):
    captions = [("a.png", 'A "big", red ball.'), ("b.png", "Zoë"), ("a.png", "a ball")]
    coco = {
        "images": [{"id": 7, "file_name": "a.png"}, {"id": 3, "file_name": "b.png"}],
        "annotations": [
            {"image_id": 7 if name == "a.png" else 3, "caption": text} for name, text in captions
        ],
    }
    layouts = {
        "text/Flickr8k.token.txt": "".join(f"{name}#0\t{text}\n\n" for name, text in captions),
        "captions.txt": 'image,caption\na.png,"A ""big"", red ball."\nb.png,Zoë\na.png,a ball\n',
        "more/captions.txt": 'Caption;by;Image\nA "big", red ball.;x;a.png\nZoë;;b.png\na ball;y;a.png\n',
        "annotations/captions_train2017.json": json.dumps(coco),
    }
    for number, (name, text) in enumerate(layouts.items()):
        folder = tmp_path / str(number)
        for path in (folder / name, folder / "train2017" / "a.png", folder / "train2017" / "b.png"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8-sig", newline="\r\n")
        photos = open_dataset(folder).for_evaluation(None)[1]
        assert {p.path.name: p.captions for p in photos} == {
            "a.png": ("a big red ball", "a ball"),
            "b.png": ("zoë",),
        }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.token.txt", "a.png#0\tfine\ngone.png#0\ta cat", "line 2: the image 'gone.png' is missing"),
        ("x.token.txt", "a.png#0 no tab", "line 1: write the image's name, a tab"),
        ("x.token.txt", "a.png#0\t. .", "line 1: the caption has 0 words"),
        ("x.token.txt", "a.png#0\t" + "word " * 500, "line 1: the caption has 500 words"),
        ("x.token.txt", "../a.png#0\ta cat", "outside the dataset"),
        ("captions.txt", 'image,caption\na.png,"open\na.png,next', "not valid CSV"),
        ("captions_val.json", '{"images": [], "annotations": [{"image_id": 4}]}', "image 4 is missing"),
        ("captions.txt", "image,caption\na.png,a big, red ball", "line 2: has 3 cells under 2 headings"),
        ("x.token.txt", "a.png#0\ta cat\tchecked", "line 1: write the image's name, a tab"),
        ("captions_val.json", "[]", "not a COCO captions file"),
        ("notes.txt", "", "holds no captions"),
    ],
)
def test_bad_captions_are_refused(tmp_path, name, text, message):
    (tmp_path / "a.png").touch()
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path).for_evaluation(None)


def test_images_are_turned_upright_and_broken_ones_named(run, tmp_path):
    captioner, exif = captioning.Captioner.load(run), Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (30, 10)).save(tmp_path / "turned.jpg", exif=exif)
    assert captioner.caption(tmp_path / "turned.jpg").image.size == (10, 30)
    assert captioner.caption(np.full((2, 2), 0x8000, np.uint16)).image.getpixel((0, 0)) == (128, 128, 128)
    (tmp_path / "broken.jpg").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"broken\.jpg: is not an image"):
        captioner.caption(tmp_path / "broken.jpg")


def test_transparent_pixels_are_white(run):
    assert captioning.Captioner.load(run).caption(
        np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)
    ).image.getpixel((0, 0)) == (255, 255, 255)


def test_a_timm_backbone_gets_the_weights_of_its_name_from_the_hub(tmp_path, monkeypatch):
    published = timm.create_model("test_resnet")
    (home := tmp_path / "timm" / "test_resnet.r160_in1k").mkdir(parents=True)
    save_file(published.state_dict(), home / "model.safetensors")
    monkeypatch.setattr("teamdetr.captioning.features.fetch", lambda name, file: tmp_path / name / file)
    for key, tensor in Backbone("test_resnet", 64, pretrained=True).network.state_dict().items():
        assert torch.equal(tensor, published.state_dict()[key])


def test_flickr8k_is_read_with_its_splits(shared):
    train, val = open_dataset(shared / "data" / "flickr8k_subset").for_training("train", "val")
    assert (len(train), len(val), {len(photo.captions) for photo in train}) == (1500, 150, {5})
