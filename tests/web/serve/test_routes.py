"""The HTTP interface, over real connections."""

import re
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageFile
from pycocotools import mask as coco_mask

from teamdetr import Detector, InputError
from teamdetr.web import hosting
from teamdetr.web.serve import create_app, pipeline, schemas, serve
from tests.web.serve.models import CLASSES, ThreeBoxes, encoded

PICTURE = encoded(Image.new("RGB", (200, 100)))


@pytest.fixture
def connect(host):
    with ExitStack() as stack:

        def start(predictor=None, **options):
            url = host(create_app(Detector(predictor or ThreeBoxes()), **options))
            return stack.enter_context(httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60))

        yield start


def scores(answer):
    return [round(found["score"], 1) for found in answer.raise_for_status().json()["detections"]]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_image_is_taken_as_the_body_or_as_a_form(connect):
    client, exif = connect(), Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(Image.new("RGB", (100, 200)), "JPEG", exif=exif)
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}

    answers = [
        client.post("/predict", content=PICTURE),
        client.post("/predict", content=PICTURE, headers=as_curl_sends),
        client.post("/predict", content=iter([PICTURE[:50], PICTURE[50:]])),
        client.post("/predict", files={"file": ("../é.txt", PICTURE)}, data={"note": "x"}),
        client.post("/predict", content=sideways),
    ]

    wanted = Detector(ThreeBoxes()).predict(Image.new("RGB", (200, 100))).to_dict()
    assert wanted["detections"][0]["box"] == [20, 20, 100, 60]
    assert [answer.json() for answer in answers] == [wanted] * 5


def test_the_request_then_the_server_then_the_model_sets_the_threshold(connect):
    plain, strict = connect(), connect(threshold=0.1, iou=0.5)

    assert scores(plain.post("/predict", content=PICTURE)) == [0.9, 0.6]
    assert scores(plain.post("/predict?threshold=0", content=PICTURE)) == [0.9, 0.6, 0.2]
    assert scores(strict.post("/predict", content=PICTURE)) == [0.9, 0.2]
    assert scores(strict.post("/predict?threshold=1", content=PICTURE)) == []
    described = strict.get("/model").json()
    assert (described["classes"], described["threshold"], described["iou"]) == (list(CLASSES), 0.1, 0.5)
    for wrong in ("2", "-1", "nan", "0,5"):
        answer = plain.post("/predict", params={"threshold": wrong}, content=PICTURE)
        assert (answer.status_code, answer.json()["detail"][:10]) == (422, "threshold:")


def test_masks_are_cocos_and_the_description_names_every_key(connect):
    answer = connect(ThreeBoxes(columns=("masks",))).post("/predict", content=PICTURE).json()

    first = answer["detections"][0]
    pixels = coco_mask.decode(first["mask"])
    assert (pixels.shape, pixels.sum(), pixels[25, 25], pixels[55, 95]) == ((100, 200), first["area"], 1, 0)
    assert schemas.Detections.model_validate(answer).model_dump(exclude_unset=True) == answer


def test_what_is_no_image_gets_400_and_is_never_opened(connect, tmp_path):
    (tmp_path / "photo.png").write_bytes(PICTURE)
    client, path = connect(), str(tmp_path / "photo.png")
    noise = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)))
    requests = [
        ({"content": b""}, "curl"),
        ({"content": path}, "not an image"),
        ({"json": {"url": str(client.base_url)}}, "not an image"),
        ({"content": noise[:2000]}, "damaged"),
        ({"files": {"file": (None, path)}}, "file=@"),
        ({"files": {"image": PICTURE}}, "file=@"),
        ({"files": [("file", PICTURE)] * 2}, "one image"),
        ({"content": PICTURE, "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"content": PICTURE, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, ""),
    ]
    for request, words in requests:
        answer = client.post("/predict", **request)
        assert (answer.status_code, words in answer.json()["detail"]) == (400, True), (request, answer.text)


def test_too_much_gets_413_before_it_is_decoded(connect, monkeypatch):
    client = connect(max_megabytes=0.01, max_megapixels=0.02)
    assert client.post("/predict", content=PICTURE).status_code == 200
    larger = encoded(Image.new("RGB", (201, 100)))
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)  # decoding would now give 400

    for request, limit in [
        ({"content": larger}, "20,000 pixels"),
        ({"content": PICTURE + bytes(10_000)}, "10,000 bytes"),
        ({"content": iter([PICTURE, bytes(10_000)])}, "10,000 bytes"),
        ({"files": {"file": PICTURE + bytes(10_000)}}, "10,000 bytes"),
    ]:
        answer = client.post("/predict", **request)
        assert (answer.status_code, limit in answer.json()["detail"]) == (413, True)


def test_a_full_queue_gets_503_and_the_server_recovers(connect):
    client = connect(model := ThreeBoxes(), queue=1)
    model.gate.clear()
    with ThreadPoolExecutor() as pool:
        accepted = pool.submit(client.post, "/predict", content=PICTURE)
        wait_until(lambda: len(model.batches) == 2)  # the first warmed the model up
        refused, health = client.post("/predict", content=PICTURE), client.get("/health")
        model.gate.set()

    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert health.json() == {"status": "ok"}
    assert scores(accepted.result()) == [0.9, 0.6]
    unlucky = client.post(
        "/predict", content=encoded(Image.new("L", (13, 13))), headers={"Connection": "close"}
    )
    assert unlucky.status_code == 500
    assert scores(client.post("/predict", content=PICTURE)) == [0.9, 0.6]


def test_a_stalled_upload_gives_up_its_place(connect, monkeypatch):
    client = connect(queue=1)
    with (
        monkeypatch.context() as patch,
        socket.create_connection(("127.0.0.1", client.base_url.port)) as slow,
    ):
        patch.setattr("teamdetr.web.serve.queueing._STALLED_SECONDS", 0.05)
        slow.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nsome")
        assert slow.recv(12) == b"HTTP/1.1 408"
    assert client.post("/predict", content=PICTURE).status_code == 200


def begin_upload(client, length, sent):
    """A connection that has sent a part of its body, once the server waits for that."""
    slow = socket.create_connection(("127.0.0.1", client.base_url.port), 60)
    slow.sendall(
        b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
        % length
    )
    assert slow.recv(100).startswith(b"HTTP/1.1 100")
    slow.sendall(bytes(sent))
    return slow


def test_slow_uploads_keep_no_one_out_however_much_they_have_sent(connect):
    client = connect(queue=4, max_megabytes=0.01)
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(begin_upload(client, 10_000, 1))
        assert client.post("/predict", content=PICTURE).status_code == 200
        for _ in range(4):  # these take all the room that there is
            stack.enter_context(begin_upload(client, 10_000, 9_990))
        assert client.post("/predict", content=PICTURE).status_code == 200


def test_uploads_hold_no_more_than_the_queues_room(connect):
    client = connect(queue=1, max_megabytes=0.01)
    with begin_upload(client, 10_000, 9_999) as slow:
        assert client.post("/predict", content=PICTURE).status_code == 200
        assert slow.recv(12) == b"HTTP/1.1 503"


def test_an_upload_that_trickles_is_ended(connect, monkeypatch):
    monkeypatch.setattr("teamdetr.web.serve.queueing._STALLED_SECONDS", 0.5)
    with begin_upload(connect(), 10_000, 1) as slow:
        while not select.select([slow], [], [], 0.05)[0]:
            slow.sendall(b"0")
        assert slow.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize(("device", "batches"), [("cuda:0", [1, 1, 2]), ("cpu", [1, 1, 1, 1])])
def test_only_an_accelerator_gets_batches_and_each_request_its_own_answer(
    device, batches, connect, monkeypatch
):
    jobs, submit = [], pipeline.Pipeline._submit
    monkeypatch.setattr(
        pipeline.Pipeline, "_submit", lambda *given: jobs.append(job := submit(*given)) or job
    )
    client = connect(model := ThreeBoxes(device))

    def post(width, threshold):
        return client.post(f"/predict?threshold={threshold}", content=encoded(Image.new("L", (width, 10))))

    model.gate.clear()
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(post, 10, 0.5)]
        wait_until(lambda: len(model.batches) == 2)
        answers += [pool.submit(post, 20, 0.8), pool.submit(post, 30, 0.1)]
        wait_until(lambda: len(jobs) == 4)
        model.gate.set()

    assert model.batches == batches
    assert [(a.result().json()["width"], len(scores(a.result()))) for a in answers] == [
        (10, 2),
        (20, 1),
        (30, 3),
    ]


def test_a_token_guards_the_model_but_not_its_health(connect):
    client = connect(token="s3cret")

    for given in ("", "Bearer wrong", "Basic s3cret", "Bearer sécret".encode()):
        assert client.post("/predict", content=PICTURE, headers={"Authorization": given}).status_code == 401
    assert [client.get(path).status_code for path in ("/model", "/health", "/")] == [401, 200, 200]
    behind_a_proxy = {"Authorization": "Bearer s3cret", "Host": "detector.example"}
    assert scores(client.post("/predict", content=PICTURE, headers=behind_a_proxy)) == [0.9, 0.6]
    assert connect().get("/model", headers={"Host": "detector.example"}).status_code == 403


@pytest.mark.parametrize(
    ("address", "options", "status"),
    [
        ("127.0.0.1", {}, 200),
        ("0.0.0.0", {}, 401),
        ("0.0.0.0", {"token": "s3cret"}, 401),
        ("0.0.0.0", {"no_token": True}, 200),
    ],
)
def test_off_loopback_there_is_a_token_unless_it_is_told_to_be_open(
    address, options, status, monkeypatch, messages
):
    apps = []
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "bind", lambda *_: None)  # nothing really listens
        patch.setattr(socket.socket, "listen", lambda *_: None)
        patch.setattr(socket.socket, "getsockname", lambda _: (address, 8000))
        patch.setattr(hosting, "run", lambda app, _: apps.append(app))
        serve(Detector(ThreeBoxes()), address, **options)

    client = TestClient(apps[0], "http://localhost")
    printed = re.search(r"Bearer (\w{32})'", messages.text)
    assert client.get("/model").status_code == status
    assert bool(printed) == (address == "0.0.0.0" and not options) and "s3cret" not in messages.text
    token = printed[1] if printed else "s3cret"
    assert client.get("/model", headers={"Authorization": f"Bearer {token}"}).status_code == 200


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threshold": 2}, "from 0 to 1"),
        ({"tile": 3}, "tile"),
        ({"token": "two words"}, "no spaces"),
        ({"queue": 0}, "1 or more"),
        ({"max_megapixels": 1000}, "at most 160"),
        ({"treshold": 0.5}, "Did you mean 'threshold'"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(options, words):
    with pytest.raises(InputError, match=words):
        create_app(Detector(ThreeBoxes()), **options)
