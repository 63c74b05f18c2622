"""One cloud from an OFF, PLY, PCD or XYZ file."""

import io
import re
import struct
import warnings
from pathlib import Path

import numpy as np

from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.files import PathLike, decode_text, reading

_MESH_SAMPLES = 4096


def read_cloud(path: PathLike) -> np.ndarray:
    """The checked points (N, 3) of the OFF, PLY, PCD or XYZ file at ``path``.

    A mesh's surface is sampled evenly, the same way each time.

    >>> read_cloud("clouds/rod/0.xyz").shape
    (60, 3)
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise InputError(f"{path}: is not a point cloud. Give a file that ends in {', '.join(READERS)}.")
    with reading(path):
        data = path.read_bytes()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of empty or non-finite data, which is refused below
            points = READERS[suffix](data) if data.strip() else np.empty((0, 3))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, NameError, struct.error) as error:  # trimesh raises them all
        raise InputError(
            f"{path}: is not a valid {suffix[1:].upper()} file ({error}). Export it again."
        ) from error
    return check_cloud(points, str(path))


def check_cloud(points: object, name: str) -> np.ndarray:
    """``points`` as a float64 array (N, 3), or an error that starts with ``name``."""
    try:
        cloud = np.asarray(points, dtype=np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: a cloud must be an array of numbers ({error}).") from error
    if cloud.size == 0:
        raise InputError(f"{name}: the cloud is empty. Give one with at least one point.")
    if cloud.ndim != 2 or cloud.shape[1] != 3:
        raise InputError(f"{name}: a cloud must have the shape (points, 3); got {cloud.shape}.")
    bad = np.flatnonzero(~np.isfinite(cloud).all(axis=1))
    if len(bad):
        raise InputError(
            f"{name}: {len(bad):,} of {len(cloud):,} points have NaN or infinite coordinates; the first "
            f"is point {bad[0] + 1:,}. Remove them."
        )
    return cloud


def _read_mesh(data: bytes, file_type: str) -> np.ndarray:
    trimesh = require("trimesh", "points")
    shape = trimesh.load(io.BytesIO(data), file_type=file_type, process=False, skip_materials=True)
    vertices = np.asarray(getattr(shape, "vertices", ()))
    if len(getattr(shape, "faces", ())) and np.isfinite(vertices).all() and shape.area > 0:
        return trimesh.sample.sample_surface(shape, _MESH_SAMPLES, seed=0)[0]
    return vertices


def _read_off(data: bytes) -> np.ndarray:
    return _read_mesh(decode_text(data).encode(), "off")


def _read_ply(data: bytes) -> np.ndarray:
    points = _read_mesh(data, "ply")
    declared = re.search(rb"element\s+vertex\s+(\d+)", data)
    if declared and len(points) not in (int(declared[1]), _MESH_SAMPLES):
        raise ValueError(f"its header promises {int(declared[1]):,} points, but it holds {len(points):,}")
    return points


def _read_xyz(data: bytes) -> np.ndarray:
    """A point to a line, set off by spaces, commas or semicolons. Further columns are ignored."""
    text = decode_text(data).replace(";", " ").replace('"', "")
    lines = [line for line in text.splitlines() if line.partition("#")[0].strip(", \t")]
    if lines and re.match(r"\W*x\W+y\W+z\b", lines[0], re.IGNORECASE):
        del lines[0]
    # With both commas and spaces between digits, the commas are decimal marks: those lines are refused.
    has_commas = bool(lines) and "," in lines[0] and not re.search(r"\d\s+[-+\d]", lines[0])
    return np.loadtxt(lines, delimiter="," if has_commas else None, usecols=(0, 1, 2), ndmin=2)


def _read_pcd(data: bytes) -> np.ndarray:
    """The Point Cloud Library's format, in its three encodings."""
    marker = re.search(rb"^DATA[ \t]+(\w+)[ \t]*(?:\r?\n|\Z)", data, re.MULTILINE)
    if marker is None:
        raise ValueError("it has no DATA line")
    lines = [line.split() for line in decode_text(data[: marker.start()]).splitlines()]
    header = {words[0]: words[1:] for words in lines if words}
    names = header["FIELDS"]
    count = int(header["POINTS"][0])
    body = data[marker.end() :]
    repeats = [int(n) for n in header.get("COUNT", ["1"] * len(names))]
    axes = [names.index(axis) for axis in "xyz"]

    if marker[1] == b"ascii":
        points = np.loadtxt(io.BytesIO(body), usecols=[sum(repeats[:axis]) for axis in axes], ndmin=2)
        if len(points) != count:
            raise ValueError(f"its header promises {count:,} points, but it holds {len(points):,}")
        return points
    types = [f"<{kind.lower()}{size}" for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)]
    fields = list(zip(types, repeats, strict=True))
    if marker[1] == b"binary":  # point by point
        table = np.frombuffer(body, [("", kind, (n,)) for kind, n in fields], count)
    elif marker[1] == b"binary_compressed":  # field by field
        packed, _ = struct.unpack_from("<II", body)
        layout = [("", kind, (count, n)) for kind, n in fields]
        table = np.frombuffer(_decompress_lzf(body[8 : 8 + packed]), layout, 1)[0]
    else:
        raise ValueError(f"the encoding '{marker[1].decode()}' is unknown")
    return np.stack([table[f"f{axis}"][:, 0] for axis in axes], axis=1)


def _decompress_lzf(data: bytes) -> bytearray:
    """LZF alternates runs of plain bytes with references back into what is already unpacked."""
    unpacked = bytearray()
    at = 0
    while at < len(data):
        length, low = divmod(data[at], 32)
        if length == 0:
            unpacked += data[at + 1 : at + low + 2]
            at += low + 2
            continue
        if length == 7:
            at += 1
            length += data[at]
        distance = 256 * low + data[at + 1] + 1
        at += 2
        for _ in range(length + 2):  # byte by byte, since the copy may overlap its source
            unpacked.append(unpacked[-distance])
    return unpacked


READERS = {".off": _read_off, ".ply": _read_ply, ".pcd": _read_pcd, ".xyz": _read_xyz}
