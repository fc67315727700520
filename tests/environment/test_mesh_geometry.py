"""The distances and the cells of meshes, against libigl and against closed forms."""

from contextlib import nullcontext

import equinox as eqx
import igl
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from sweep.scenes import loose

from soromox.environment import Contact, Mesh, Plane, PointLoad
from soromox.native import fuse, use_xla
from soromox.systems import PCS, Assembly, JointSpec, Part, PCSParams, RigidBody, Site

RADIUS, HEIGHT = 0.04, 0.09  # of the cup
BLEND = 0.01  # the most by which a distance is blended where several faces are equally near


def cup(wall):
    inner = RADIUS - wall
    profile = [[0, 0], [RADIUS, 0], [RADIUS, HEIGHT], [inner, HEIGHT], [inner, wall], [0, wall]]
    # In metres, trimesh would leave out the tiny faces of a thin rim.
    return trimesh.creation.revolve(1e3 * np.array(profile), sections=64).apply_scale(1e-3)


def hollow_ball():
    ball = trimesh.creation.icosphere(2, 0.03)
    return ball + trimesh.Trimesh(0.98 * ball.vertices, ball.faces[:, ::-1])


SOLIDS = {
    "cup": lambda: cup(5e-4),
    "foil": lambda: cup(2e-6),
    "needle": lambda: trimesh.creation.cone(0.002, 0.1, sections=3),
    "ring": lambda: trimesh.creation.torus(0.03, 0.01, 16, 8),
    "hollow ball": hollow_ball,
}


def mesh_of(triangles, **options):
    return Mesh((triangles.vertices, triangles.faces), **options)


@eqx.filter_jit
def measure(mesh, points):
    """The distances and their gradients."""
    return jax.vmap(jax.value_and_grad(mesh.distance))(points)


def points_near(triangles, count, nearest=1e-5):
    """Round its faces and its vertices, at all distances up to its size."""
    rng, on_faces = (
        np.random.default_rng(0),
        trimesh.sample.sample_surface(triangles, count, seed=0),
    )
    origins = np.vstack([on_faces[0], rng.choice(triangles.vertices, count)])
    lengths = triangles.extents.max() * nearest ** rng.uniform(size=(2 * count, 1))
    return origins + lengths * trimesh.unitize(rng.normal(size=origins.shape))


def signed_distances(triangles, points):
    vertices, faces = np.array(triangles.vertices), np.array(triangles.faces)
    distances = np.sqrt(igl.point_mesh_squared_distance(points, vertices, faces)[0])
    return np.where(igl.winding_number(vertices, faces, points) > 0.5, -distances, distances)


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("cup", 1.0),
        *(pytest.param("cup", scale, marks=pytest.mark.thorough) for scale in (1e-3, 1e3)),
        *(pytest.param(name, 1.0, marks=pytest.mark.thorough) for name in list(SOLIDS)[1:]),
    ],
)
def test_the_distance_is_that_to_the_triangles(name, scale):
    triangles = SOLIDS[name]().apply_translation([0.3, -0.2, 0.1]).apply_scale(scale)
    points = points_near(triangles, 3000)
    found, gradients = measure(mesh_of(triangles), points)
    errors = np.abs(found / signed_distances(triangles, points) - 1)
    assert errors.max() < BLEND and np.quantile(errors, 0.25) < 1e-9
    assert np.linalg.norm(gradients, axis=1).max() < 1 + 2 * BLEND


def cube(half, x=0.0):
    return trimesh.creation.box([2 * half] * 3).apply_translation([x, 0.3 * x, 0.2 * x])


def cavity(half, x=0.0):
    return trimesh.Trimesh(cube(half, x).vertices, cube(half, x).faces[:, ::-1])


@pytest.mark.parametrize(
    ("shells", "volume"),
    [
        ([cube(1), cube(1, 1), cube(0.2, -0.5)], 16 - 1.7 * 1.8),
        ([cube(1), cavity(1, 1)], 16 - 1.7 * 1.8),
        ([cube(1), cavity(0.5), cube(0.2)], 7 + 0.4**3),
        ([cube(1), cavity(0.5), cube(2, 2)], 8 + 64 - 4 - 0.5),
    ],
    ids=["overlapping and buried", "flipped", "an island", "into a cavity"],
)
def test_shells_that_overlap_are_one_solid(shells, volume):
    field = mesh_of(trimesh.util.concatenate(shells))._field
    assert_allclose(field.volume, volume)
    assert not field.facets.has_buried_faces


def test_the_sign_is_right_beside_a_buried_face():
    """Two of the cubes overlap, but one shares an edge with a third, and so cannot be united."""
    triangles = cube(1) + cube(1, 1) + cube(1).apply_translation([-2, -2, 0])
    mesh, points = mesh_of(triangles), points_near(triangles, 2000)
    assert mesh._field.facets.has_buried_faces
    assert_allclose(measure(mesh, points)[0], signed_distances(triangles, points), rtol=BLEND)


def with_quads(triangles, *quads):
    """Each quadrilateral is four corners. Those that are vertices of the mesh join it there."""
    for corners in quads:
        triangles = triangles + trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]])
    return triangles


def upright(a, b, heights=(1, 1)):
    """The corners of a wall between two points of the plane z = 0."""
    return [[*a, -heights[0]], [*b, -heights[1]], [*b, heights[1]], [*a, heights[0]]]


WALLED = {
    "across": lambda: (cube(1), [upright((-1, -1), (1, 1))]),
    "halfway": lambda: (cube(1), [upright((-1, -1), (0, 0.3))]),
    "crossed": lambda: (cube(1), [upright((-1, -1), (1, 1)), upright((1, -1), (-1, 1))]),
    "to a cavity": lambda: (cube(1) + cavity(0.5), [upright((1, 1), (0.5, 0.5), (1, 0.5))]),
}


@pytest.mark.parametrize(
    "name", ["across", *(pytest.param(x, marks=pytest.mark.thorough) for x in list(WALLED)[1:])]
)
def test_an_inner_wall_that_encloses_nothing_leaves_the_solid_as_it_is(name):
    solid, walls = WALLED[name]()
    walled = with_quads(solid, *walls)
    mesh, points = mesh_of(walled), points_near(walled, 1000)
    assert_allclose(measure(mesh, points)[0], signed_distances(solid, points), rtol=BLEND)
    assert_allclose(mesh._field.volume, solid.volume)


@pytest.mark.thorough
@pytest.mark.parametrize("reach", [1.5, 4.0])
def test_a_fin_on_a_solid_is_a_sheet(reach):
    finned = with_quads(cube(1), upright((1, 1), (reach, 2)))
    walled = with_quads(finned, upright((-1, -1), (1, 1)))
    points = points_near(walled, 1000)
    expected = np.abs(signed_distances(finned, points))
    expected *= np.where(np.abs(points).max(axis=1) < 1, -1, 1)
    assert_allclose(measure(mesh_of(walled), points)[0], expected, rtol=BLEND)


def test_a_klein_bottle_is_refused():
    """This is its figure-of-eight form, whose seam joins the tube to its own mirror image."""
    i, j = np.mgrid[:24, :12]
    u, v = 2 * np.pi * i / 24, 2 * np.pi * (j + 0.5) / 12
    section = np.exp(0.5j * u) * (np.sin(v) + 1j * np.sin(2 * v))
    radius = 3 + section.real
    vertices = np.stack([radius * np.cos(u), radius * np.sin(u), section.imag], axis=-1)
    number = lambda i, j: 12 * (i % 24) + np.where(i == 24, -1 - j, j) % 12
    quads = np.stack([number(i, j), number(i + 1, j), number(i + 1, j + 1), number(i, j + 1)], -1)
    with pytest.raises(ValueError, match="of 288 faces passes through itself"):
        Mesh((vertices.reshape(-1, 3), quads.reshape(-1, 4)))


def test_a_convex_solid_is_exact_however_it_is_cut_into_triangles():
    brick = trimesh.creation.box([0.08, 0.06, 0.04]).subdivide().subdivide()
    mesh, points = mesh_of(brick), np.vstack([points_near(brick, 1000), 1.5 * brick.vertices])
    beyond = np.sign(points) * np.maximum(np.abs(points) - [0.04, 0.03, 0.02], 0)
    points, beyond = points[beyond.any(axis=1)], beyond[beyond.any(axis=1)]
    found, gradients = measure(mesh, np.vstack([points, brick.triangles_center]))
    assert_allclose(found[: len(points)], np.linalg.norm(beyond, axis=1), rtol=1e-9)
    assert_allclose(found[len(points) :], 0, atol=1e-15)
    assert_allclose(gradients, np.vstack([trimesh.unitize(beyond), brick.face_normals]), atol=1e-6)
    assert mesh._is_convex and mesh._detail() is None and not mesh_of(cup(1e-3))._is_convex


@pytest.mark.thorough
def test_the_normal_turns_without_a_jump_along_a_faceted_wall_and_out_of_its_corner():
    """The facets meet at 0.1 rad and the corner at 1.6 rad, by which an exact normal would jump."""
    mesh, u = mesh_of(cup(1e-3)), np.linspace(0, 1, 20_000)
    along_wall = np.column_stack([0.038 * np.cos(0.3 * u), 0.038 * np.sin(0.3 * u), 0.05 + 0 * u])
    round_corner = [0.039, 0, 0.001] + 1e-3 * np.column_stack([-u, 0 * u, 1 - u])
    for path, turn in (along_wall, 0.29), (round_corner[2000:-2000], 1.4):
        distances, gradients = measure(mesh, path)
        assert np.linalg.norm(gradients[-1] - gradients[0]) > turn
        assert np.linalg.norm(np.diff(gradients, axis=0), axis=1).max() < 0.02 * turn
        work = np.sum((gradients[1:] + gradients[:-1]) / 2 * np.diff(path, axis=0), axis=1)
        assert_allclose(np.cumsum(work), distances[1:] - distances[0], atol=1e-8)


@pytest.mark.thorough
def test_second_derivatives_are_right_in_both_modes_and_without_kernels():
    triangles = cup(1e-3)
    mesh, points = mesh_of(triangles), points_near(triangles, 100, nearest=1e-2)
    steps = 1e-9 * np.eye(3)
    slopes = [measure(mesh, points + x)[1] - measure(mesh, points - x)[1] for x in steps]
    expected = np.stack(slopes, axis=-1) / 2e-9
    distances = np.abs(measure(mesh, points)[0])
    for mode, backend in (
        (jax.jacfwd, nullcontext),
        (jax.jacrev, nullcontext),
        (jax.jacrev, use_xla),
    ):
        with backend():
            found = jax.vmap(fuse(mode(jax.grad(mesh.distance))))(points)
        # Times the distance, a Hessian is 1 round an edge, and about 100 in a sharp crease. Beside
        # a crease, the terms that the blend drops are missing from it.
        errors = distances * np.abs(found - expected).max(axis=(1, 2))
        assert np.quantile(errors, 0.9) < 1e-5 and errors.max() < 0.1


@pytest.mark.thorough
@pytest.mark.parametrize("resolution", [16, 40])
def test_a_thin_fin_beside_a_smooth_ball_holds_at_any_resolution(resolution):
    ball = trimesh.creation.icosphere(4, 0.03)
    fin = trimesh.creation.box([1e-4, 0.01, 0.01]).apply_translation([0, 0, 0.038])
    mesh = mesh_of(ball + fin, resolution=resolution)
    assert mesh._field.spline is not None
    near_fin = fin.vertices.mean(axis=0) + np.outer(np.linspace(-1e-3, 1e-3, 100), [1, 0, 0])
    assert_allclose(measure(mesh, near_fin)[0], np.abs(near_fin[:, 0]) - 5e-5, rtol=BLEND)
    points = points_near(ball + fin, 2000)
    expected = signed_distances(ball + fin, points)
    is_near = np.abs(expected) < 0.003
    errors = np.abs(measure(mesh, points)[0] - expected)
    assert errors[is_near].max() < 0.1 * mesh._field.spline.spacing


@pytest.mark.thorough
@pytest.mark.parametrize("inside", [False, True])
def test_the_distance_has_no_jump_round_the_end_of_an_open_pipe(inside):
    pipe = trimesh.creation.revolve([[0.02, 0], [0.02, 0.03]], sections=32)
    angle, mesh = np.linspace(0, 2 * np.pi, 2000), mesh_of(pipe, inside=inside)
    path = [0.02, 0, 0.03] + 5e-4 * np.column_stack([np.cos(angle), 0 * angle, np.sin(angle)])
    distances = measure(mesh, path)[0]
    assert np.abs(np.diff(distances)).max() < 3 * 5e-4 * angle[1]
    assert (distances.min() < -1e-4) == inside


@pytest.mark.parametrize(
    ("name", "miss"),
    [("cup", 1e-3), ("foil", 1.5e-3), ("needle", 3e-3), ("ring", 5e-3), ("hollow ball", 5e-3)],
)
def test_the_cells_reach_the_surface_and_do_not_stick_out(name, miss):
    triangles, u = SOLIDS[name](), np.linspace(0, 1, 21)
    position, radii, _ = mesh_of(triangles)._field.cells
    weights = np.column_stack([(1 - u) * (1 - 2 * u), 4 * u * (1 - u), u * (2 * u - 1)])
    centers, radii = (weights @ position).reshape(-1, 3), (radii @ weights.T).ravel()
    directions = trimesh.unitize(np.random.default_rng(0).normal(size=(500, 3)))
    found = (centers @ directions.T + radii[:, None]).max(axis=0)
    reach, size = (triangles.vertices @ directions.T).max(axis=0), triangles.extents.max()
    assert_allclose(found, reach, rtol=0, atol=miss * size)
    assert (signed_distances(triangles, centers) + radii).max() < 1.5e-3 * size


@pytest.mark.thorough
@pytest.mark.parametrize(("wall", "inside"), [(5e-4, False), (1e-6, False), (0.0, True)])
def test_a_wire_stops_at_a_wall_of_any_thickness(wall, inside):
    """Without the wall, its tip would go 60 mm."""
    length, radius, E = 0.11, 0.18e-3, 5e10
    params = PCSParams.hanging(
        length=[length / 4] * 4,
        radius=[radius] * 4,
        density=[6500] * 4,
        young_modulus=[E] * 4,
        shear_modulus=[E / 2.6] * 4,
        material_damping_coefficient=1e9,
        reference_strain=[0, 0, 0, 1, 0, 0] * 4,
    )
    wire = PCS(params, actuators=())
    pipe = trimesh.creation.revolve([[RADIUS, 0], [RADIUS, HEIGHT]], sections=64)
    vessel = mesh_of(pipe if inside else cup(wall), position=[0, 0, -0.15], inside=inside)
    push = PointLoad(length, lambda t: jnp.minimum(2 * t, 1) * jnp.array([0.01, 0.003, 0]))
    y = wire.rollout_to(wire.rest_state(), t1=1.0, loads=[Contact(vessel), push]).y[-1]
    tip = wire.forward_kinematics(y[: wire.num_dofs], length)[:3, 3]
    assert_allclose(np.hypot(*tip[:2]), RADIUS - wall - radius, atol=6e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("wall", [1e-3, 5e-5])
def test_a_thin_cup_lies_on_its_surface(wall):
    triangles = cup(wall)
    on = Site("world", position=[0, 0, RADIUS + 1e-3], rotation=[0, np.pi / 2, 0])
    body = RigidBody(mesh_of(triangles), density=1200)
    scene = Assembly([Part("cup", body, on=on, joint=JointSpec.free())])
    assert_allclose(body._mass, 1200 * triangles.volume)
    floor = Contact(Plane([0, 0, 0], [0, 0, 1]), friction=0.5)
    q = scene.rollout_to(scene.rest_state(), t1=0.6, loads=floor).y[-1, :6]
    pose = np.asarray(scene.forward_kinematics(q, Site("cup")))
    assert abs((triangles.vertices @ pose[2, :3] + pose[2, 3]).min()) < 6e-5


@pytest.mark.thorough
def test_a_thin_cup_stands_in_a_wider_one():
    wide = mesh_of(cup(5e-4), scale=1.5)
    scene = Assembly([loose("cup", mesh_of(cup(5e-4)), [0, 0, 0.002], 0.01)])
    q = scene.rollout_to(scene.rest_state(), t1=0.3, loads=Contact(wide, friction=0.5)).y[-1]
    assert_allclose(0.002 + q[5], 1.5 * 5e-4, atol=2e-5)
