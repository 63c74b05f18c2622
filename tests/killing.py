"""What ``kill -9`` does to the files, without the cost of a process: from one write on, none succeeds."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.truncate", "shutil.rmtree")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_pending = []


class Killed(BaseException):
    pass


@dataclass
class Kill:
    writes_left: int
    folder: str
    happened: bool = False


def _audit(event, arguments):
    if not _pending or not (event in _CHANGES or (event == "open" and arguments[2] & _WRITING)):
        return
    kill, path = _pending[0], str(arguments[0])
    # The system frees the locks of a process that dies, so their files are left to the code.
    if kill.folder in path and not path.endswith("lock"):
        kill.writes_left -= 1
        if kill.writes_left < 0:
            kill.happened = True
            raise Killed


sys.addaudithook(_audit)


@contextmanager
def killed_at(write, folder):
    """The block dies at its write of this number under ``folder``. Its clean-up cannot write either."""
    kill = Kill(write, str(folder))
    _pending.append(kill)
    try:
        yield kill
    except Killed:
        pass
    finally:
        _pending.clear()
