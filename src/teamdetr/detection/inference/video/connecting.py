"""Connecting to a camera or a server. Only an address that the user gives is opened."""

import errno
import os
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from teamdetr.detection.inference.video.addresses import Stream
from teamdetr.detection.inference.video.reading import FILE_FORMATS, SILENCE_SECONDS
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.extras import require

# No playlist format is on these lists. FFmpeg studies a stream for 5 seconds unless it is told otherwise.
_HTTP = {
    "format_whitelist": FILE_FORMATS,
    "protocol_whitelist": "http,https,httpproxy,tcp,tls",
    "analyzeduration": "500000",
}
_RTSP = _HTTP | {
    "format_whitelist": "rtsp",
    "protocol_whitelist": "tcp,tls,rtp,udp",
    "rtsp_flags": "prefer_tcp",
}
_TRUST_STORE = "Windows' trusted roots" if sys.platform == "win32" else "the file that SSL_CERT_FILE names"
_NO_CHECK = "TEAMDETR_INSECURE_TLS"


def connect(stream: Stream, format: str | None = None) -> Any:
    """PyAV's container. ``format`` is FFmpeg's name of the one to read it as, whatever it is."""
    av = require("av", "video")
    scheme = ""
    try:
        if isinstance(stream.address, int):
            target, format, options = _camera(stream.address)
        else:
            target = stream.address
            scheme = urlsplit(target).scheme
            options = (_RTSP if scheme.startswith("rtsp") else _HTTP) | _tls_options()  # http may redirect
            options["format_whitelist"] = format or options["format_whitelist"]
        return av.open(
            target, "r", format, container_options=options, timeout=SILENCE_SECONDS, metadata_errors="replace"
        )
    except av.error.ExitError:
        reason = f"no answer in {SILENCE_SECONDS:g} seconds"
    except (av.error.InvalidDataError, av.error.ArgumentError):
        reason = "it sends no video in a known format; playlists such as HLS are not read"
    except (av.FFmpegError, OSError) as error:
        reason = str(error.strerror)
        if scheme in ("https", "rtsps") and error.errno == errno.EIO:  # FFmpeg tells no more than that
            reason = (
                "no secure connection; its certificate may be self-signed, expired or for another name. "
                f"Put a certificate to trust in {_TRUST_STORE}, or set {_NO_CHECK}=1 to check none"
            )
    # Raised out here, so that it is not chained to PyAV's error, which holds the password.
    raise InputError(f"{stream}: cannot be opened ({reason}).")


def download(stream: Stream, file: Path) -> None:
    """Through FFmpeg, so that the login and the certificate are treated as for any stream."""
    av = require("av", "video")
    try:
        with connect(stream, "data") as container, file.open("wb") as copy, suppress(av.FFmpegError):
            copy.writelines(container.demux())  # an early end shows when the file is read
    except OSError as error:
        raise TeamDetrError(f"{stream}: cannot be saved in {file.parent} ({error.strerror}).") from error


def _tls_options() -> dict[str, str]:
    """FFmpeg checks no certificate unless told to, and its wheels do not find the system's authorities."""
    if os.environ.get(_NO_CHECK) == "1":
        return {"tls_verify": "0"}
    authorities = ssl.get_default_verify_paths().cafile or require("certifi", "video").where()
    return {"tls_verify": "1", "ca_file": authorities}


def _camera(number: int) -> tuple[str, str, dict[str, str]]:
    """What this system calls the camera, FFmpeg's driver for it, and the driver's options."""
    if sys.platform == "darwin":
        return f"{number}:none", "avfoundation", {"framerate": "30"}  # few offer the default of 29.97
    if sys.platform != "win32":
        return f"/dev/video{number}", "v4l2", {}
    devices = require("av", "video").enumerate_input_devices("dshow")
    names = [device.name for device in devices if "video" in device.media_types]
    if number >= len(names):
        raise InputError(f"camera {number}: there is none. This computer has {len(names)}, numbered from 0.")
    return f"video={names[number]}", "dshow", {}
