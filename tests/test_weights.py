"""Fetching weights, with the real client and a stand-in hub on loopback, and reading them."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file

from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights

ANSWERS = {
    "private": (401, "RepoNotFound"),
    "gated": (403, "GatedRepo"),
    "forbidden": (403, ""),
    "empty": (404, "EntryNotFound"),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code = ANSWERS[self.path.split("/")[2]]
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.end_headers()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        options = {
            "endpoint": f"http://127.0.0.1:{server.server_port}",
            "cache_dir": tmp_path,
            "token": False,
        }
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_download", partial(huggingface_hub.hf_hub_download, **options)
        )
        yield
        server.shutdown()


@pytest.mark.parametrize("name", ANSWERS)
def test_the_advice_suits_the_hubs_answer(hub, name):
    with pytest.raises(DownloadError, match="no such file" if name == "empty" else "private.*hf auth login"):
        fetch(f"account/{name}", "config.json")


@pytest.mark.parametrize(("file", "save"), [("w.safetensors", save_file), ("w.pth", torch.save)])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_refused_by_name(tmp_path, file, save, value):
    sound = {"mask": torch.tensor([0, -torch.inf]), "large.weight": torch.full((9,), 6e4).half()}
    save(sound, tmp_path / f"sound-{file}")
    assert read_weights(tmp_path / f"sound-{file}").tensors.keys() == sound.keys()
    save(sound | {"head.weight": torch.tensor([1, value])}, tmp_path / file)
    with pytest.raises(InputError, match=rf"{file}: 'head.weight' holds NaN"):
        read_weights(tmp_path / file)
