"""What both servers share, over real connections."""

import http.client
import importlib
import sys
import urllib.error
import urllib.request

import httpx
import pytest
from fastapi import Request

import teamdetr.web
from teamdetr.errors import InputError
from teamdetr.web.application import new_app
from teamdetr.web.hosting import listen, new_token


@pytest.fixture
def client(host, tmp_path):
    (tmp_path / "static").mkdir()
    (tmp_path / "static" / "index.html").write_text("<p>Hello")
    (tmp_path / "secret.txt").write_text("secret")
    app = new_app("Test", tmp_path / "static", max_body=1000)

    @app.post("/length")
    async def length(request: Request):
        if not (body := await request.body()):
            raise InputError("caf\udce9.jpg: is empty.")
        return len(body)

    with httpx.Client(base_url=host(app), trust_env=False, verify=False) as client:
        yield client


def test_only_this_machines_names_and_own_pages_are_answered(client):
    def status(**headers):
        return client.post("/length", content=b"abc", headers=headers).status_code

    for name in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8000", "[::1]"):
        assert status(host=name) == status(host=name, origin=f"http://{name}") == 200
    for name in ("site.example", "localhost.site.example:80", "127.0.0.1.site.example", "[", ""):
        assert status(host=name) == status(host=name, origin=f"http://{name}") == 403
    for origin in ("http://site.example", "null", "http://127.0.0.1:1", ""):
        assert status(origin=origin) == 403


def test_a_body_past_the_limit_is_refused_however_it_is_sent(client):
    assert client.post("/length", content=bytes(1000)).json() == 1000
    for content in (bytes(1001), iter([bytes(600)] * 2)):
        answer = client.post("/length", content=content)
        assert (answer.status_code, "1,000 bytes" in answer.json()["detail"]) == (413, True)

    with pytest.raises(urllib.error.HTTPError, match="413"):  # it reads nothing until it has sent all
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(str(client.base_url.join("/length")), bytes(20_000_000))

    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
    connection.request("POST", "/length", headers={"Content-Length": str(10**12)})  # and no body follows
    assert connection.getresponse().status == 413
    connection.close()


def test_pages_come_with_a_policy_and_errors_with_their_message(client):
    index = client.get("/")
    assert index.text == "<p>Hello"
    assert "default-src 'self'" in index.headers["content-security-policy"]
    assert client.get("/static/%2e%2e/secret.txt").status_code == 404
    empty = client.post("/length")
    assert (empty.status_code, empty.json()) == (400, {"detail": r"caf\udce9.jpg: is empty."})


def test_behind_a_token_only_the_whole_address_is_answered(host, tmp_path):
    (tmp_path / "index.html").write_text("<p>Hello")
    token = new_token()
    url = host(new_app("Test", tmp_path, max_body=1000, path_token=token))
    with httpx.Client(base_url=url, trust_env=False, verify=False, follow_redirects=True) as client:
        for path in (f"/{token}", f"/{token}/", f"/{token}/static/index.html"):
            assert client.get(path).text == "<p>Hello"
        for path in ("/", "/static/index.html", f"/{token[:-1]}/", f"/{token}0/", f"/{new_token()}/", "/é/"):
            answer = client.get(path)
            assert (answer.status_code, token in answer.text) == (401, False)


def test_a_port_that_cannot_be_had_is_explained():
    with listen("127.0.0.1", 0) as taken, pytest.raises(InputError, match="is in use"):
        listen(*taken.getsockname())
    with pytest.raises(InputError, match="from 0 to 65535"):
        listen("127.0.0.1", 70000)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(InputError, match=r"pip install .*\[web\]"):
        importlib.reload(teamdetr.web)


def test_the_page_opens_in_a_browser(client, page):
    page.goto(str(client.base_url))
    assert page.inner_text("p") == "Hello"
