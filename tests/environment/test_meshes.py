"""Meshes as obstacles and as shapes, from files as people have them."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from sweep.scenes import Material, loose, pebble, rod

from soromox import load, save
from soromox.environment import Box, Contact, Mesh, Plane, Sphere
from soromox.systems import Assembly, RigidBody

ROD = rod(Material(1e6, 1e3, 0.01, 1e4), (), segments=1, base_pose=np.eye(7)[0])
BRICK = trimesh.creation.box([80, 60, 40])  # [mm]
EXACT_BRICK = Box([0, 0, 0], [0.04, 0.03, 0.02])
POINTS = np.random.default_rng(0).uniform(-0.1, 0.1, (300, 3))


def distances(obstacle, points=POINTS):
    return np.asarray(_distances(obstacle, jnp.asarray(points, float)))


@eqx.filter_jit
def _distances(obstacle, points):
    return jax.vmap(obstacle.distance)(points)


def assert_same_field(mesh, exact, points=POINTS, atol=1e-8):
    outside = distances(exact, points) > 0
    assert_allclose(distances(mesh, points)[outside], distances(exact, points)[outside], atol=atol)
    assert (distances(mesh, points)[distances(exact, points) < -0.002] < 0).all()


@pytest.fixture(scope="module")
def ball():
    sphere = trimesh.creation.icosphere(6, 0.03)
    return Mesh((sphere.vertices, sphere.faces), resolution=32)


@pytest.mark.thorough
def test_a_meshed_sphere_pushes_as_the_analytic_one_does_in_a_batch(ball):
    def push(obstacle):
        contact = Contact(obstacle, stiffness=1e6, resolution=8)
        return contact(ROD, 0.0, np.zeros(6))

    centers = np.array([[0.1, 0.0395, 0], [0.133, 0.0235, 0.031], [0.05, 0, -0.038]])
    moved = lambda center: eqx.tree_at(lambda mesh: mesh.position, ball, center)
    found = jax.vmap(lambda center: push(moved(center)))(centers)
    expected = jax.vmap(lambda center: push(Sphere(center, 0.03)))(centers)
    assert (
        np.linalg.norm(found - expected, axis=1) < 0.02 * np.linalg.norm(expected, axis=1)
    ).all()
    assert sum(leaf.size for leaf in jax.tree.leaves(ball)) == 13


@pytest.mark.thorough
def test_a_meshed_ball_rolls_and_is_saved(ball, tmp_path):
    gravity = 9.81 * np.array([np.sin(0.3), 0, -np.cos(0.3)])
    save(tmp_path / "ball.npz", Assembly([loose("ball", ball, [0, 0, 0.03], 0.1)], gravity=gravity))
    robot = load(tmp_path / "ball.npz")
    contact = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.5)
    y = robot.rollout_to(robot.rest_state(), save_ts=np.array([0.2]), loads=contact).y[-1]
    assert_allclose(robot.center_of_mass(y[:6])[0], 5 / 7 * gravity[0] * 0.2**2 / 2, 0.01)


def test_a_meshed_brick_has_the_inertia_of_a_box_and_lies_flat():
    mesh = Mesh((BRICK.vertices, BRICK.faces), scale=1e-3)
    meshed, exact = (Assembly([loose("brick", x, [0, 0, 0.02], 0.1)]) for x in (mesh, EXACT_BRICK))
    assert_allclose(
        meshed.inertia_matrix(np.zeros(6)), exact.inertia_matrix(np.zeros(6)), atol=1e-12
    )
    contact = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.5)
    y = meshed.rollout_to(meshed.rest_state(), save_ts=np.array([0.5]), loads=contact).y[-1]
    assert np.abs(y[:3]).max() < 0.01 and np.abs(y[3:6]).max() < 3e-4


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.STL", "stl"),
        ("a b.stl", "stl_ascii"),
        ("a.Obj", "obj"),
        ("a.ply", "ply"),
        ("a.GLB", "glb"),
    ],
)
def test_every_format_gives_the_same_field(tmp_path, name, kind):
    BRICK.export(tmp_path / name, kind)
    assert_same_field(Mesh(tmp_path / name, scale=1e-3), EXACT_BRICK)


def test_an_obj_file_may_have_quads_and_several_bodies(tmp_path):
    quads = np.array(
        [[1, 2, 4, 3], [5, 7, 8, 6], [1, 5, 6, 2], [3, 4, 8, 7], [1, 3, 7, 5], [2, 6, 8, 4]]
    )
    lines = ["# Müller's parts", "mtllib missing.mtl"]
    for body, x in enumerate([-0.05, 0.05]):
        corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * 0.04 + [x, 0, 0]
        lines += [
            f"o cube{body}",
            f"usemtl paint{body}",
            *(f"v {a} {b} {c}" for a, b, c in corners),
        ]
        lines += ["f " + " ".join(map(str, quad + 8 * body)) for quad in quads]
    (tmp_path / "cubes.obj").write_text("\r\n".join(lines), encoding="utf-8")
    mesh = Mesh(tmp_path / "cubes.obj")
    for side in (-1, 1):
        points = POINTS[side * POINTS[:, 0] > 0.02]
        assert_same_field(mesh, Box([0.05 * side, 0, 0], [0.02] * 3), points)


def test_holes_and_flipped_faces_do_no_harm():
    sphere, rng = trimesh.creation.icosphere(3, 0.05), np.random.default_rng(1)
    faces = sphere.faces[rng.uniform(size=len(sphere.faces)) > 0.03]
    faces = np.where(rng.uniform(size=(len(faces), 1)) < 0.7, faces[:, ::-1], faces)
    assert_same_field(Mesh((sphere.vertices, faces)), Sphere([0, 0, 0], 0.05), atol=1e-3)


def test_a_vessel_has_a_wall_and_open_ends():
    pipe = trimesh.creation.cylinder(0.02, 0.1, sections=64)
    wall = pipe.faces[np.abs(pipe.face_normals[:, 2]) < 0.5]
    vessel = Mesh((pipe.vertices, wall), inside=True)
    points = [[0.01, 0, 0], [0, 0.015, 0.045], [0, 0, 0.05], [0, 0, 0.065], [0.0225, 0, 0]]
    assert_allclose(distances(vessel, points), [0.01, 0.005, 0.02, 0.025, -0.0025], atol=3e-4)
    with pytest.raises(ValueError, match="inside=True"):
        RigidBody(vessel, mass=1.0)


def test_a_mesh_that_was_stored_as_a_spline_and_balls_opens(tmp_path):
    """The numbers are those that the release which wrote the file gave."""
    robot = load(Path(__file__).parents[1] / "data" / "mesh_as_spline_format_3.npz")
    save(tmp_path / "again.npz", robot)
    for (mesh,) in robot["wedge"].shape, load(tmp_path / "again.npz")["wedge"].shape:
        found = distances(mesh, [[0.01, 0.01, 0.01], [0.01, 0.01, -0.02]])
        assert_allclose(found, [-0.008114565683436274, 0.02001650693239261], rtol=1e-12)
        assert mesh._num_cells == 35
        assert_allclose(mesh._thickness(), 0.007216878364870324)


@pytest.mark.parametrize("name", ["a.npz", "a.toml"])
def test_a_saved_mesh_keeps_its_triangles_and_its_cells(tmp_path, name):
    mesh = Mesh((BRICK.vertices, BRICK.faces), scale=1e-3)
    save(tmp_path / name, Assembly([loose("brick", mesh, [0, 0, 0], 0.1)]))
    (loaded,) = load(tmp_path / name)["brick"].shape
    assert eqx.tree_equal(loaded, mesh) and eqx.tree_equal(loaded._outline(), mesh._outline())


def test_a_mesh_in_millimetres_gets_a_warning():
    contact = Contact(Mesh((BRICK.vertices, BRICK.faces)))
    with pytest.warns(UserWarning, match="scale=0.001"):
        contact.forces(ROD, np.zeros(6))


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.stl"):
        Mesh(tmp_path / "absent.stl")
    for name, content in [
        ("a.stl", b"rubbish"),
        ("a.obj", b""),
        ("a.ply", b"ply\n"),
        ("a.step", b""),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name):
            Mesh(tmp_path / name)
    with pytest.raises(ValueError, match="from 0 to 7"):
        Mesh((BRICK.vertices, BRICK.faces + 1))
    with (tmp_path / "huge.stl").open("wb") as file:
        file.write(bytes(80) + (5_000_001).to_bytes(4, "little"))
        file.truncate(84 + 50 * 5_000_001)
    with pytest.raises(ValueError, match="5,000,001 faces"):
        Mesh(tmp_path / "huge.stl")


def test_the_inside_stays_negative_when_xla_compiles_one_point_with_its_gradient():
    """XLA then fuses multiplications with additions, so that equal terms do not cancel exactly."""
    mesh = pebble()
    inside = np.random.default_rng(0).uniform(-0.008, 0.008, (20, 3))
    with_gradient = jax.jit(jax.value_and_grad(mesh.distance))
    found = np.array([with_gradient(point)[0] for point in inside])
    assert (found < 0).all()
    assert_allclose(found, distances(mesh, inside), atol=1e-12)
