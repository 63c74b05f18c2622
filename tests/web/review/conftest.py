import pytest

from tests.web.review.driving import Server


@pytest.fixture
def server():
    server = Server()
    yield server
    server.stop()
