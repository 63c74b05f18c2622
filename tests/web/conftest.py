import threading
from contextlib import ExitStack

import pytest

from teamdetr.web.hosting import listen, new_server, url_of
from tests.browser import browser, page  # noqa: F401


@pytest.fixture
def host():
    """``host(app)`` serves it from a thread, on a free port of loopback, and returns its URL."""
    with ExitStack() as stack:

        def start(app):
            listener, server = listen("127.0.0.1", 0), new_server(app)
            url, thread = url_of(listener), threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return url

        yield start
