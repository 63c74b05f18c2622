import codecs
import gzip
import io
import json
import random

import numpy as np
import pytest
import sacrebleu
import torch
from PIL import Image

from teamdetr import translation
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.translation.data import open_dataset, read_lines
from teamdetr.translation.task import TranslationTask

WORDS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "$sechs"}
TINY = {
    "architecture": {"width": 32, "layers": 1, "heads": 2, "hidden": 64, "dropout": 0},
    "batch_tokens": 240,
}


def write_pairs(folder, split, count):
    rng = random.Random(split)
    sentences = [rng.sample(list(WORDS), rng.randint(2, 5)) for _ in range(count)]
    (folder / f"{split}.en").write_text("".join(" ".join(s) + "\n" for s in sentences), "utf-8")
    german = "".join(" ".join(WORDS[word] for word in s) + "\n" for s in sentences)
    (folder / f"{split}.de.gz").write_bytes(gzip.compress(german.encode()))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    for split, count in (("train", 400), ("val", 20), ("test_2016", 30)):
        write_pairs(folder, split, count)
    return folder


def train(data, out, epochs, model=None, **settings):
    settings = {"train.validations": 1, "train.lr": 0.01, **settings}
    return translation.train(
        data,
        source="en",
        target="de",
        model=model,
        out=out,
        epochs=epochs,
        config=TINY,
        set=settings,
        device="cpu",
    )


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "numbers"
    train(data, folder, epochs=20)
    return folder


def test_eval_scores_what_run_writes_as_sacrebleu_does(run, data, run_cli):
    _, written, _ = run_cli("translate", "run", run, data / "test_2016.en")
    status, out, _ = run_cli("translate", "eval", run, data, "--split", "test", "--json")
    scores = json.loads(out)
    expected = sacrebleu.corpus_bleu(written.splitlines(), [read_lines(data / "test_2016.de.gz")]).score
    assert (status, scores["split"], scores["bleu"]) == (0, "test_2016", pytest.approx(expected))
    assert scores["bleu"] > 80
    assert scores["by_length"] == [{"words": "0-9", "sentences": 30, "bleu": scores["bleu"]}]
    assert "case:mixed" in run_cli("translate", "eval", run, data)[1]


def test_lines_stay_aligned_whatever_their_ends(run, run_cli, monkeypatch):
    text = codecs.BOM_UTF8 + "two five\r\n\r\n \t\r\none\u2028three four".encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert run_cli("translate", "run", run)[:2] == (0, "zwei fünf\n\n\neins drei vier\n")


@pytest.mark.parametrize(("text", "lines"), [(b"a\r\rb\r", ["a", "", "b"]), (b"a\rb\nc", ["a\rb", "c"])])
def test_a_lone_carriage_return_ends_lines_only_where_no_line_feed_does(tmp_path, text, lines):
    (tmp_path / "in.txt").write_bytes(text)
    assert read_lines(tmp_path / "in.txt") == lines


def test_an_overlong_sentence_is_refused_before_anything_is_written(run, run_cli, tmp_path):
    (tmp_path / "in.txt").write_text("one two\n" + "six " * 300)
    status, out, error = run_cli("translate", "run", run, tmp_path / "in.txt")
    assert (status, out) == (2, "")
    assert "in.txt, line 2: is too long" in error


def test_attention_is_merged_into_words_and_drawn(run, run_cli, tmp_path):
    alignment = translation.Translator.load(run).align("three sixone two", "drei $sechseins zwei")
    assert (alignment.source, alignment.target[1]) == (["three", "sixone", "two", "</s>"], "$sechseins")
    for weights in (alignment.weights, alignment.encoder, alignment.decoder):
        np.testing.assert_allclose(weights.sum(axis=-1), 1, atol=1e-5)
    assert not np.triu(alignment.decoder, 1).any()

    (tmp_path / "in.txt").write_text("\nsix $\\frac$ two\n")
    assert (
        run_cli("translate", "run", run, tmp_path / "in.txt", "--attention-maps", tmp_path / "maps")[0] == 0
    )
    pictures = sorted((tmp_path / "maps").iterdir())
    assert [p.name for p in pictures] == [
        f"line-0002-{kind}.png" for kind in ("alignment", "decoder", "encoder")
    ]
    assert all(np.asarray(Image.open(path)).std() > 0 for path in pictures)


def test_the_attentive_lstm_learns_to_translate(data, tmp_path):
    translator = train(data, tmp_path / "run", epochs=20, model="lstm-attention")
    assert translator.evaluate(data, "test")["bleu"] > 80
    assert translator.align("four one").encoder is None


def test_the_plain_lstm_trains_from_the_command_line_and_has_no_attention(data, tmp_path, run_cli):
    options = ["--model", "lstm", "--epochs", 1, "--set", "architecture.width=8", "--out", tmp_path / "run"]
    status, out, _ = run_cli("translate", "train", data, "--source", "en", "--target", "de", *options)
    assert (status, out.strip()) == (0, str(tmp_path / "run" / "model"))
    status, _, error = run_cli(
        "translate", "run", tmp_path / "run", data / "val.en", "--attention-maps", tmp_path
    )
    assert (status, "no attention" in error) == (2, True)


def test_a_resumed_run_equals_an_unbroken_one_and_needs_the_same_data(tmp_path, monkeypatch):
    write_pairs(tmp_path, "train", 100)
    settings = {"architecture.dropout": 0.1, "train.validations": 2}
    unbroken = train(tmp_path, tmp_path / "unbroken", 2, **settings)

    def fail_late(self, progress):
        if progress > 0.6:
            raise TeamDetrError("The power failed.")

    with monkeypatch.context() as patch, pytest.raises(TeamDetrError, match="--resume"):
        patch.setattr(TranslationTask, "on_progress", fail_late)
        train(tmp_path, tmp_path / "broken", 2, **settings)
    original = (tmp_path / "train.en").read_text()
    (tmp_path / "train.en").write_text(original.replace("one two", "two one"))
    with pytest.raises(InputError, match="Restore"):
        translation.train(resume=tmp_path / "broken")
    (tmp_path / "train.en").write_text(original)
    resumed = translation.train(resume=tmp_path / "broken", device="cpu")
    torch.testing.assert_close(resumed.module.state_dict(), unbroken.module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.en": b"a\nb\n", "train.de": b"a\n"}, r"train.en has 2 lines, but .*train.de has 1"),
        ({"train.en": b"a\n", "train.fr": b"a\n"}, "no file like train.de.*en, fr"),
        ({"train.en": b"a\n", "val.de": b"a\n"}, "train.de: is missing"),
        ({"train.en": b"a\nb\n", "train.de": b"a\n\xfc\n"}, "train.de, line 2: is not UTF-8"),
        ({"train.en": b"a\n", "train.de.gz": gzip.compress(b"a\n")[:-5]}, "not a complete gzip file"),
        ({"train.en": b"", "train.de": b""}, "is empty"),
        ({"train.en": b"\n\n", "train.de": b"\n\n"}, "only empty lines"),
        ({"train.en": b"a\nb\nc", "train.de": b"a\nb\n" + b"c " * 300}, "train.de, line 3: is too long"),
    ],
)
def test_bad_training_data_is_refused(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        train(tmp_path, tmp_path / "run", 1)


def test_empty_pairs_and_if_asked_overlong_ones_are_left_out(tmp_path, messages):
    write_pairs(tmp_path, "val", 3)
    (tmp_path / "train.en").write_text("one\n\n" + "two " * 300)
    (tmp_path / "train.de").write_text("eins\nzwei\nzwei")
    train(tmp_path, tmp_path / "run", 1, skip_long=True)
    assert "left out 2 pairs" in messages.text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"model": "transfomer"}, "Did you mean 'transformer'"), ({"epoch": 1}, "Did you mean 'epochs'")],
)
def test_a_misspelt_name_is_refused(data, tmp_path, keywords, message):
    with pytest.raises(InputError, match=message):
        translation.train(data, source="en", target="de", out=tmp_path / "run", **keywords)


def test_multi30k_is_read_line_for_line(shared):
    splits = open_dataset(shared / "data" / "multi30k", "en", "de")
    assert [len(pairs) for pairs in splits.for_training("train", "val")] == [29000, 1014]
    assert splits.for_evaluation("test")[0] == "test_2016_flickr"
