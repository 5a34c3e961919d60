"""OFF, OBJ, STL and GLB, and the polygons of any format."""

import struct

import numpy as np
import pytest

from pcnn_triton import io
from tests.io.samples import BYTES, CORNERS, FACET, MESHES, PLY, TRIANGLES, VERTEX_LINES

trimesh = pytest.importorskip("trimesh")

STYLES = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "spaced": lambda text: text.replace(" ", " \t").replace("\n", " \n\n  ").rstrip(),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", MESHES)
def test_text_meshes(saved, name, style):
    file = io.read(saved(name, STYLES[style](MESHES[name])))
    assert file.points.tolist() == CORNERS.tolist() and file.faces.tolist() == TRIANGLES and not file.columns


@pytest.mark.parametrize("ending", ["\n", " \n", "\r\n"])
def test_a_long_mesh_is_the_same_across_the_pieces_it_is_parsed_in(saved, ending):
    rng = np.random.default_rng(0)
    points, faces = rng.random((12_000, 3)), rng.integers(12_000, size=(30_000, 3))
    lines = [" ".join(map(repr, row)) for row in points.tolist() + np.insert(faces, 0, 3, 1).tolist()]
    lines[100] = lines[100].replace(" ", "  ")
    file = io.read(saved("a.off", ending.join(["OFF", "12000 30000 0", *lines])))
    assert np.array_equal(file.points, points) and np.array_equal(file.faces, faces)


@pytest.mark.parametrize("first", range(8))
@pytest.mark.parametrize("name", ["a.off", "a.obj", "a.ply"])
def test_concave_polygons_are_covered_once(saved, name, first):
    outline = np.roll([[0, 0], [3, 0], [3, 2], [2, 2], [2, 1], [1, 1], [1, 2], [0, 2]], first, 0)  # a U of area 5
    vertices = "".join(f"{'v ' * (name == 'a.obj')}{y} 7 {x}\n" for y, x in outline)
    texts = {
        "a.off": f"OFF\n8 1 0\n{vertices}8 0 1 2 3 4 5 6 7\n",
        "a.obj": f"{vertices}f 1 2 3 4 5 6 7 8\n",
        "a.ply": PLY.format("ascii", 1, "").replace("vertex 5", "vertex 8") + f"{vertices}8 0 1 2 3 4 5 6 7\n",
    }
    file = io.read(saved(name, texts[name]))
    a, b, c = file.points[file.faces.T]
    areas = -np.cross(b - a, c - a)[:, 1] / 2
    assert areas.min() >= 0 and areas.sum() == 5


def test_obj_keeps_unused_vertices_colours_and_normals_that_belong_to_vertices(saved):
    text = "".join(f"vn 0 0 1\nv {line} 1 0 0.5\n" for line in VERTEX_LINES.splitlines())
    file = io.read(saved("a.obj", text + "f 1//1 2//2 3//3\n"))
    assert len(file.points) == 5 and file.normals[4].tolist() == [0, 0, 1] and file.colours[4].tolist() == [255, 0, 128]
    assert io.read(saved("b.obj", text + "f 1//2 2//2 3//3\n")).normals is None
    assert io.read(saved("c.obj", text)).faces is None


def test_stl(saved):
    binary = b"solid, but binary".ljust(80) + struct.pack("<I12fH", 1, 0, 0, 1, *CORNERS[:3].ravel(), 0)
    for content in (binary, f"solid vertex 1\n{FACET}endsolid vertex 1\n".upper()):
        file = io.read(saved("a.stl", content))
        assert file.points.tolist() == CORNERS[:3].tolist() and file.faces.tolist() == [[0, 1, 2]]


def test_glb_meshes_stand_where_their_nodes_put_them(tmp_path):
    box, scene = trimesh.creation.box(), trimesh.Scene()
    box.visual.vertex_colors = BYTES[:8]
    mirror = np.array([[-2, 0, 0, 9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    scene.add_geometry(box)
    scene.add_geometry(box, transform=mirror)
    scene.export(tmp_path / "a.glb", include_normals=True)
    file = io.read(tmp_path / "a.glb")
    assert (file.points[:, 0].min(), file.points[:, 0].max()) == (-0.5, 10)
    assert trimesh.Trimesh(file.points, file.faces).volume == pytest.approx(3)  # so both face outward
    assert (np.sign(file.normals) == np.sign(file.points - 9 * (file.points > 5))).all()
    assert np.array_equal(file.colours, np.tile(BYTES[:8, :3], (2, 1)))
