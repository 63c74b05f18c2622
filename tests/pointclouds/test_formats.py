import codecs
import struct

import numpy as np
import pytest
from scipy.spatial import cKDTree

from teamdetr.errors import InputError
from teamdetr.pointclouds import read_cloud
from teamdetr.pointclouds.model import normalise

POINTS = np.array([[1, 2, 3], [1, 2, -0.5], [1, 2, 8], [1, 2, 0.25]], dtype="<f4")
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS)
PLY = (
    "ply\nformat {} 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
)
PCD = "# cloud\nFIELDS tag x y z\nSIZE 1 4 4 4\nTYPE U F F F\nCOUNT 2 1 1 1\nPOINTS 4\nDATA {}\n"
# Tags: a zero, then 7 bytes copied from 1 back. x and y: a value, then 12 bytes from 4 back. z: plain.
LZF = b"\x00\x00\xa0\x00"
LZF += b"".join(b"\x03" + POINTS[0, axis].tobytes() + b"\xe0\x03\x03" for axis in (0, 1))
LZF += b"\x0f" + POINTS[:, 2].tobytes()

TEXTS = {
    "spaces.xyz": ROWS,
    "more.XYZ": "# scan\nx y z intensity\n\n" + ROWS.replace("\n", "\t9\n"),
    "commas.xyz": ROWS.replace(" ", ", "),
    "semicolons.xyz": '"x";"y";"z"\n' + ROWS.replace(" ", ";") + ";;\n",
    "points.off": "OFF\n4 0 0\n" + ROWS,
    "glued.off": "OFF4 0 0\n" + ROWS,  # as in part of ModelNet
    "text.ply": PLY.format("ascii") + ROWS,
    "text.pcd": PCD.format("ascii") + "".join(f"7 7 {row}\n" for row in ROWS.splitlines()),
}
FILES = {
    **{name: text.encode() for name, text in TEXTS.items()},
    **{
        f"windows-{name}": codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
        for name, text in TEXTS.items()
    },
    "big.ply": PLY.format("binary_big_endian").encode() + POINTS.astype(">f4").tobytes(),
    "binary.pcd": PCD.format("binary").encode() + b"".join(b"\n\n" + row.tobytes() for row in POINTS),
    "packed.pcd": PCD.format("binary_compressed").encode() + struct.pack("<II", len(LZF), 56) + LZF,
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_points(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    np.testing.assert_array_equal(read_cloud(tmp_path / name), POINTS)


def test_a_mesh_is_sampled_by_area_and_always_alike(tmp_path):
    corners = "0 0 0\n3 0 0\n3 1 0\n0 1 0\n0 0 1\n2 0 1\n0 1 1\n"  # a rectangle of area 3, a triangle of 1
    (tmp_path / "mesh.off").write_text(f"OFF\n7 2 0\n{corners}4 0 1 2 3\n3 4 5 6\n")
    points = read_cloud(tmp_path / "mesh.off")
    assert np.isclose(points[:, 2], 1).mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_array_equal(points, read_cloud(tmp_path / "mesh.off"))


BAD = {
    "empty.xyz": (b"", "is empty"),
    "comment.xyz": (b"# nothing\n", "is empty"),
    "empty.off": (b"OFF\n0 0 0\n", "is empty"),
    "empty.ply": (PLY.format("ascii").replace("4", "0").encode(), "is empty"),
    "empty.pcd": (PCD.format("binary").replace("POINTS 4", "POINTS 0").encode(), "is empty"),
    "nan.xyz": (b"1 2 3\n1 nan 3\n", "NaN.*point 2"),
    "nan.off": (b"OFF\n3 1 0\n0 0 0\n1 0 nan\n0 1 0\n3 0 1 2\n", "NaN"),
    "flat.xyz": (b"1 2\n3 4\n", "not a valid XYZ"),
    "decimal-commas.xyz": (b"1,5 2,5 3,5\n", "not a valid XYZ"),
    "decimal-commas-and-semicolons.xyz": (b"1,5;2,5;3,5\n", "not a valid XYZ"),
    "index.off": (b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 9\n", "not a valid OFF"),
    "cut.off": (FILES["points.off"][:-13], "not a valid OFF"),
    "cut.ply": (FILES["text.ply"][:-13], "not a valid PLY"),
    "cut-text.pcd": (FILES["text.pcd"][:-17], "promises 4 points"),
    "cut.pcd": (FILES["binary.pcd"][:-3], "not a valid PCD"),
    "cut-packed.pcd": (FILES["packed.pcd"][:-20], "not a valid PCD"),
    "words.ply": (b"hello", "not a valid PLY"),
    "cloud.txt": (b"1 2 3", "not a point cloud"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_by_name(tmp_path, name):
    content, message = BAD[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_cloud(tmp_path / name)


def test_the_real_chair_has_the_same_surface_in_both_formats(shared):
    samples = shared / "data" / "modelnet10_subset" / "samples"
    mesh, points = (normalise(read_cloud(samples / f"chair_0890.{kind}")) for kind in ("off", "pcd"))
    assert cKDTree(mesh).query(points)[0].mean() < 0.05
    assert [len(read_cloud(samples / name)) for name in ("flower_pot.ply", "monitor_0471.xyz")] == [
        2048,
        1024,
    ]
