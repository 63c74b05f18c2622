"""``teamdetr serve`` as a process of its own, with an exported model."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
from PIL import Image

from teamdetr import Detector
from teamdetr.web.hosting import listen
from tests.web.serve.models import encoded, write_export

IMAGE = Image.new("RGB", (320, 240), (200, 120, 40))
PICTURE = encoded(IMAGE)
WITHOUT_TORCH = "import sys; sys.modules.update(torch=None); from teamdetr.cli import main; main()"


@pytest.fixture
def server(tmp_path):
    """The process and its port."""
    command = [sys.executable, "-c", WITHOUT_TORCH, "serve", write_export(tmp_path / "m.onnx"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = re.search(r"http://127.0.0.1:(\d+)", first := process.stderr.readline())
            assert found, first + process.stderr.read()
            yield process, int(found[1])
        finally:
            process.kill()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_an_export_is_served_without_torch_and_sigterm_finishes_what_was_accepted(server, tmp_path):
    process, port = server
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(
            "POST", "/predict", headers={"Content-Length": len(PICTURE), "Expect": "100-continue"}
        )
        assert b"100 Continue" in connection.sock.recv(100)
        process.terminate()
        with suppress(ConnectionError):  # until it takes no new connection
            for _ in range(1000):
                socket.create_connection(("127.0.0.1", port), 60).close()
                time.sleep(0.05)
        connection.send(PICTURE)
        answer = json.load(connection.getresponse())

    assert answer == Detector.load(tmp_path / "m.onnx").predict(IMAGE).to_dict()
    assert len(answer["detections"]) == 3
    assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_taken_port_is_refused_before_the_model_is_opened(run_cli):
    with listen("127.0.0.1", 0) as taken:
        status, _, error = run_cli("serve", "no-such-model", "--port", taken.getsockname()[1])

    assert (status, "is in use" in error) == (2, True)


@pytest.mark.slow
def test_memory_is_flat_over_ten_thousand_requests(server):
    process, port = server

    def client(_):
        """One request in five is refused, and each 25 have a new connection."""
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for body, status in [*[(PICTURE, 200)] * 4, (PICTURE[:200], 400)] * 5:
                connection.request("POST", "/predict", body)
                with connection.getresponse() as answer:
                    assert (answer.status, bool(answer.read())) == (status, True)

    megabytes = []
    with ThreadPoolExecutor(8) as pool:
        for _ in range(11):
            list(pool.map(client, range(40)))
            megabytes.append(psutil.Process(process.pid).memory_info().rss / 1e6)

    print("MB after each 1,000 requests:", *(f"{value:.1f}" for value in megabytes))
    assert max(megabytes) - megabytes[0] < 10


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(server, tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"http://127.0.0.1:{server[1]}/openapi.json"]
    command += ["--checks", checks, "--max-examples", "300", "--seed", "0"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    print(done.stdout, done.stderr)
    assert done.returncode == 0
