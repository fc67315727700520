"""In random poses, the search finds every touch, and the force has no jumps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from environment import dense_sampling as dense
from numpy.testing import assert_allclose
from robots import rod_a
from scipy.spatial.transform import Rotation

from soromox.environment import (
    Box,
    Capsule,
    Contact,
    Cylinder,
    Mesh,
    Plane,
    SignedDistance,
    Sphere,
    Tube,
)
from soromox.environment.contact._cells import Cell
from soromox.environment.contact._skipping import clear_until
from soromox.systems import (
    GVS,
    Assembly,
    GVSSegment,
    JointSpec,
    LinkSpec,
    Part,
    RigidBody,
    Site,
    StrainBasisSpec,
)

LENGTH, RADIUS, SIZE = 0.1, 0.002, 0.01  # of the rods, and half the thickness of rigid shapes
POSES = 40
thorough = functools.partial(pytest.param, marks=pytest.mark.thorough)
RESOLUTIONS = [1, *map(thorough, (2, 4, None))]


def free(name, body):
    return Part(name, body, joint=JointSpec.free())


def rod(radii=(RADIUS, RADIUS), **fields):
    return rod_a(2, length=[LENGTH / 2] * 2, radius=list(radii), **fields)


def bends(rng, most):
    """The strains of a rod. It is nearly straight as often as it is much bent."""
    return np.ravel(most * 10 ** rng.uniform(-2, 0) * rng.normal(size=(2, 6)) * [1, 1, 1, 0, 0, 0])


def any_turn(rng):
    return Rotation.from_quat(rng.normal(size=4)).as_rotvec()


def somewhere_on(cells, rng):
    return rng.choice(dense.samples(cells, 200)[0])


class Scene:
    """Its part `"probe"` is on a free joint, and comes last."""

    def __init__(self, parts, obstacles=(), **options):
        self.robot, self._frames = Assembly(parts), {}
        contact = Contact(
            obstacles, stiffness=dense.STIFFNESS, self_contact=len(parts) > 1, **options
        )
        self.resolution = contact.resolution or 16 // len(
            parts
        )  # the default, for rods of two segments

        def on_probe(q):
            found = contact.forces(self.robot, q)
            return found.on("probe"), found.depths.max()

        compiled = jax.jit(jax.vmap(on_probe))
        self.on_probe = lambda q: jax.device_get(compiled(q))
        first = np.arange(self.robot.num_dofs)[self.robot.coordinates("probe")][0]
        self.turn, self.shift = slice(first, first + 3), slice(first + 3, first + 6)

    def frames(self, part, q, count):
        """So many poses at even steps along a rod."""
        if part not in self._frames:
            at = lambda q, s: self.robot.forward_kinematics(q, Site(part, s=s))
            self._frames[part] = jax.jit(jax.vmap(at, (None, 0)))
        return np.asarray(self._frames[part](q, np.linspace(0, LENGTH, count)))

    def cells(self, part, q, radii=(RADIUS, RADIUS), has_caps=True):
        nodes = self.frames(part, q, 4 * self.resolution + 1)[:, :3, 3]
        return dense.rod_cells(nodes, radii, LENGTH, has_caps)

    def check(self, draw, seed):
        """`draw(rng)` gives a q, the probe's cells and their target, which are made to touch."""
        rng, found = np.random.default_rng(seed), []
        while len(found) < POSES:
            q, cells, target = draw(rng)
            shift = dense.shift_to_depth(cells, target, RADIUS * 10 ** rng.uniform(-2.5, -1))
            q[self.shift] += shift
            force, pushes, depth = dense.integral(dense.moved(cells, shift), target)
            if 1e-3 * RADIUS < depth < 0.2 * RADIUS:
                found.append((q, force, pushes, depth))
        self.compare(found, rng)

    def compare(self, found, rng):
        q, force, pushes, depth = map(np.array, zip(*found, strict=True))
        our_force, our_depth = self.on_probe(q)
        errors = np.linalg.norm(our_force - force, axis=1) / pushes
        assert np.all(our_depth > 0.99 * depth)
        assert_allclose(our_depth, depth, rtol=0.05)  # The samples may miss a sharp peak.
        assert errors.max() < 0.04 and np.median(errors) < 0.005
        self.check_continuity(q, rng)

    def check_continuity(self, q, rng, cuts=7):
        """On paths that slide along the surface, and that sink and tilt by about their depth."""
        (force, depth), half = self.on_probe(q), np.zeros_like(q)
        along, sink, tilt = rng.normal(size=(3, len(q), 3))
        half[:, self.shift] = 0.3 * RADIUS * dense.unit(np.cross(force, along))
        half[:, self.shift] += depth[:, None] * dense.unit(sink)
        half[:, self.turn] = depth[:, None] / LENGTH * tilt
        jumps = dense.largest_jumps(lambda q: self.on_probe(q)[0], q - half, q + half, cuts)
        assert jumps.max() < 1e-3


def bumps(x):
    """A plate with bumps that are six radii apart."""
    x = x - np.array([5.0, 0, 0])
    height = 0.15 * RADIUS * jnp.sin(x[0] / RADIUS) * jnp.sin(x[1] / RADIUS)
    return jnp.maximum(x[2] - height, jnp.abs(x).max() - 0.2)


def terrain():
    """A closed block whose top is a grid of triangles at random heights."""
    block = trimesh.creation.box([0.16, 0.16, 0.04])
    for _ in range(4):
        block = block.subdivide()
    heights = 0.2 * RADIUS * np.random.default_rng(0).normal(size=len(block.vertices))
    return block.vertices + np.outer(heights - 0.02, [0, 0, 1]), block.faces


def mesh(source, x, resolution):
    return Mesh((source.vertices, source.faces), position=[x, 0, 0], resolution=resolution)


# They lie far apart, so that one scene holds them all.
OBSTACLES = {
    "plane": lambda: Plane([0, 0, -1], [0, 0, 1]),
    "sphere": lambda: Sphere([0, 0, 0], RADIUS / 2),
    "capsule": lambda: Capsule([0.98, 0, 0], [1.02, 0, 0], RADIUS),
    "box": lambda: Box([2, 0, -0.01], [0.02, 0.01, 0.01]),
    "cylinder": lambda: Cylinder([3, 0, -0.02], [3, 0, 0], 0.01),
    "tube": lambda: Tube([3.9, 0, 0], [4.1, 0, 0], 2 * RADIUS),
    "bumps": lambda: SignedDistance(bumps),
    "smooth mesh": lambda: mesh(trimesh.creation.torus(0.02, 0.008, 64, 32), 6, 24),
    "convex mesh": lambda: mesh(trimesh.creation.icosphere(1, 0.01), 7, 0),
    "faceted mesh": lambda: Mesh(terrain(), position=[8, 0, 0], resolution=0),
}
# An obstacle, a place on it, and the spread of a rod's tilt there. With None, it has any direction.
PLACES = {
    "plane": ("plane", [0, 0, -1], 0.02),
    "sphere": ("sphere", [0, 0, 0], None),
    "capsule": ("capsule", [1, 0, 0], None),
    "box": ("box", [2, 0, 0], None),
    "along a box": ("box", [2, 0, 0], 0.01),
    "cylinder": ("cylinder", [3, 0, 0], None),
    "bore": ("tube", [4, 0, 0], 0.01),
    "rim": ("tube", [4.11, 0, 0], 0.05),
    "bumps": ("bumps", [5, 0, 0], 0.01),
    "smooth mesh": ("smooth mesh", [6, 0, 0.008], 0.3),
    "convex mesh": ("convex mesh", [7, 0, 0.01], 0.3),
    "faceted mesh": ("faceted mesh", [8, 0, 0], 0.01),
}


@functools.cache
def obstacle(name):
    shape = OBSTACLES[name]()
    return shape, dense.solid_target(shape)


@functools.cache
def among_obstacles(resolution):
    return Scene([free("probe", rod())], [obstacle(x)[0] for x in OBSTACLES], resolution=resolution)


@pytest.mark.parametrize("kind", PLACES)
@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_a_rod_meets_an_obstacle(resolution, kind):
    scene, (name, place, tilt) = among_obstacles(resolution), PLACES[kind]

    def draw(rng):
        turn = any_turn(rng) if tilt is None else tilt * rng.normal(size=3)
        q = np.r_[turn, 0, 0, 0, bends(rng, 15 if tilt is None else 100 * tilt)]
        cells = scene.cells("probe", q)
        shift = place - somewhere_on(cells, rng) + RADIUS * (0.3 * rng.normal(size=3) + [0, 0, 1])
        q[scene.shift] = shift
        return q, dense.moved(cells, shift), obstacle(name)[1]

    scene.check(draw, seed=0)


def test_the_faintest_touch_of_a_rough_mesh_is_found():
    """A rod that grazes the triangles has several bumps and valleys within one piece."""
    scene, target = among_obstacles(1), obstacle("faceted mesh")[1]
    rng = np.random.default_rng(5)

    def draw():
        q = np.r_[0.01 * rng.normal(size=2), rng.normal(), 0, 0, 0, bends(rng, 1.0)]
        cells = scene.cells("probe", q)
        q[scene.shift] = (
            [8, 0, RADIUS] - somewhere_on(cells, rng) + 0.01 * rng.normal(size=3) * [1, 1, 0]
        )
        cells, wanted = dense.moved(cells, q[scene.shift]), RADIUS * 10 ** rng.uniform(-3.5, -2)
        shift = dense.shift_to_depth(cells, target, wanted)
        q[scene.shift] += shift
        return q, dense.integral(dense.moved(cells, shift), target)[2]

    for _ in range(5):
        q, depths = map(np.array, zip(*(draw() for _ in range(POSES)), strict=True))
        assert np.all(scene.on_probe(q)[1] > 0.98 * depths)


def test_the_search_skips_along_a_wall_but_never_past_a_spike():
    """A bent cell of the radius 1 grazes the wall z = −1.05. The spike is a point that it hits."""
    position = jnp.array([[0, 0, 0], [20, 2, 0], [40, 0, 0.0]])
    cell = Cell(position, 0 * position, jnp.ones(3), jnp.zeros(3), 40.0, 0.0, 1.0)

    def walk(u):
        spike = jnp.array([40 * u, 8 * u * (1 - u), -0.999])
        distance_of = lambda x: jnp.minimum(x[2] + 1.05, jnp.linalg.norm(x - spike))
        start = jnp.zeros(())
        return clear_until(cell, distance_of, start, distance_of(position[0]), 0.0, 1e-3, True)

    spikes = np.linspace(0.1, 1, 200)
    ahead = 40 * (spikes - jax.jit(jax.vmap(walk))(spikes))
    assert np.all((ahead > 0) & (ahead < 0.3))


@functools.cache
def two_rods(resolution, radii):
    return Scene([free("other", rod(radii)), free("probe", rod())], resolution=resolution)


def helix(rng):
    """The turn, the shift and the strains of a rod that winds round the x axis, and touches it."""
    pitch, radius = rng.uniform(0.03, 0.12), 2 * RADIUS
    twist, bend = np.sin(pitch) * np.cos(pitch) / radius, np.sin(pitch) ** 2 / radius
    return np.array([0, 0, pitch, 0, 0, -radius, *[twist, -bend, 0, 0, 0, 0] * 2])


@pytest.mark.parametrize("kind", ["crossing", "seam", "parallel", "wound", thorough("step")])
@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_a_rod_meets_a_rod(resolution, kind):
    radii = RADIUS, (0.7 if kind == "step" else 1) * RADIUS
    scene, most = two_rods(resolution, radii), dict(parallel=1.0, wound=0.1).get(kind, 10.0)

    def draw(rng):
        turn = 0.01 * rng.normal(size=3) if kind == "parallel" else any_turn(rng)
        own = helix(rng) if kind == "wound" else np.r_[turn, 0, 0, 0, bends(rng, most)]
        q = np.r_[np.zeros(6), bends(rng, most), own]
        cells, other = scene.cells("probe", q), scene.cells("other", q, radii, has_caps=False)
        shift = np.array([rng.uniform(-0.02, 0.02), 0, 0])
        if kind != "wound":
            places = dict(seam=other.position[:, 0], step=other.position[None, scene.resolution, 0])
            place = rng.choice(places[kind]) if kind in places else somewhere_on(other, rng)
            shift = place - somewhere_on(cells, rng) + 0.3 * RADIUS * rng.normal(size=3)
        q[scene.shift] += shift
        return q, dense.moved(cells, shift), dense.rod_target(other)

    scene.check(draw, seed=1)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["ball", "rod"])
@pytest.mark.parametrize("resolution", [1, 4])
def test_a_tube_meets_what_is_in_its_bore_and_at_its_mouth(resolution, kind):
    radii, bore, ball = [3 * RADIUS] * 2, 2.1 * RADIUS, Sphere([0, 0, 0], 1.5 * RADIUS)
    tube = rod(radii, wall_thickness=radii[0] - bore)
    probe = rod() if kind == "rod" else RigidBody(ball, mass=1.0)
    scene = Scene([free("tube", tube), free("probe", probe)], resolution=resolution)

    def draw(rng, is_at_mouth):
        q = np.r_[np.zeros(6), bends(rng, 1.0), 0.03 * rng.normal(size=3), np.zeros(3)]
        q = np.r_[q, bends(rng, 2.0)] if kind == "rod" else q
        cells = scene.cells("probe", q) if kind == "rod" else jax.device_get(ball._outline())
        wall = scene.cells("tube", q, radii, has_caps=False)
        in_bore = somewhere_on(wall, rng) - [0.7 * LENGTH * (kind == "rod"), 0, 0]
        at_mouth = wall.position[-1, 2] + [rng.uniform(-1, 1.5) * RADIUS, 0, 0]
        shift = (at_mouth if is_at_mouth else in_bore) + RADIUS * rng.normal(size=3) * [0, 1, 1]
        q[scene.shift] = shift
        return q, dense.moved(cells, shift), dense.tube_target(wall, bore)

    for is_at_mouth in False, True:
        scene.check(functools.partial(draw, is_at_mouth=is_at_mouth), seed=3)


def l_shape():
    outline = SIZE * np.array([[-1, -1], [2, -1], [2, 0.5], [0.5, 0.5], [0.5, 2], [-1, 2]])
    fan = [[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 4, 5]]
    prism = trimesh.creation.extrude_triangulation(outline, fan, 2 * SIZE)
    return prism.vertices - [0, 0, SIZE], prism.faces


BODIES = {
    "ball": lambda: Sphere([0, 0, 0], SIZE),
    "capsule": lambda: Capsule([-2 * SIZE, 0, 0], [2 * SIZE, 0, 0], SIZE),
    "box": lambda: Box([0, 0, 0], [2 * SIZE, 1.5 * SIZE, SIZE]),
    "cylinder": lambda: Cylinder([0, 0, -SIZE], [0, 0, SIZE], 1.5 * SIZE),
    "mesh": lambda: Mesh(l_shape(), resolution=0),
}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "names",
    ["box box", "capsule box", "ball capsule", "cylinder cylinder", "mesh box", "ball mesh"],
)
def test_rigid_shapes_meet(names):
    """They stay shallower than their edges are round. Deeper, a normal may change its face."""
    own, other = (BODIES[name]() for name in names.split())
    scene = Scene(
        [Part("other", RigidBody(other, mass=1.0)), free("probe", RigidBody(own, mass=1.0))]
    )
    own_cells, other_cells = jax.device_get((own._outline(), other._outline()))
    to_own, to_other = map(dense.solid_target, (own, other))

    def integral(R, shift, count):
        force, pushes, depth = dense.integral(dense.moved(own_cells, shift, R), to_other, count)
        if own._is_round:
            return force, pushes, depth
        back = dense.integral(dense.moved(other_cells, -shift @ R, R.T), to_own, count)
        return force - R @ back[0], pushes + back[1], max(depth, back[2])

    rng, found = np.random.default_rng(2), []
    while len(found) < POSES:
        turn = any_turn(rng) if rng.random() < 0.5 else 0.01 * rng.normal(size=3)
        R, away = Rotation.from_rotvec(turn).as_matrix(), dense.unit(rng.normal(size=3))
        wanted, shift = SIZE * 10 ** rng.uniform(-3, -2.3), 5 * SIZE * away
        for _ in range(8):
            shift += (integral(R, shift, 1024)[2] - wanted) * away
        force, pushes, depth = integral(R, shift, 16384)
        if 5e-4 * SIZE < depth < 6e-3 * SIZE:
            found.append((np.r_[turn, shift], force, pushes, depth))
    scene.compare(found, rng)


def flat_rod(section):
    """A rod, and points round its section."""
    material, half_sizes = dict(E=1e6, nu=0.5, rho=1000, eta=1e4, L=LENGTH), [3 * RADIUS, RADIUS]
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    square = circle / np.abs(circle).max(axis=1, keepdims=True)
    link, outline = dict(
        rectangle=(
            LinkSpec.rectangular(h=6 * RADIUS, w=2 * RADIUS, **material),
            square * half_sizes,
        ),
        ellipse=(LinkSpec.elliptical(a=3 * RADIUS, b=RADIUS, **material), circle * half_sizes),
        circle=(LinkSpec.circular(r=RADIUS, **material), circle * RADIUS),
    )[section]
    basis = StrainBasisSpec("legendre", ["kappa_x", "kappa_y", "kappa_z"], 0)
    segment = GVSSegment(link, JointSpec.fixed(), basis, 5)
    return GVS.from_segments([segment], base_pose=np.eye(7)[0], actuators=()), outline


@functools.cache
def flat_touches(section, ends):
    """A scene, the outline of its rods, and for each counterpart the q in which one touches it."""
    (strip, outline), names = flat_rod(section), ("plane", "sphere", "capsule", "box")
    shapes = [obstacle(name)[0] for name in names]
    other = Part("other", strip, on=Site("world", position=[10, 0, 0]))
    scene = Scene([other, free("probe", strip)], shapes, ends=ends)
    rng, up, poses = np.random.default_rng(4), np.eye(12)[8], {}
    for name in *names, "other":
        q = np.zeros((POSES, 12))
        q[:, scene.turn] = [
            any_turn(rng) if k % 2 else 0.02 * rng.normal(size=3) for k in range(POSES)
        ]
        q[:, 9:] = 5 * 10 ** rng.uniform(-2, 0, (POSES, 1)) * rng.normal(size=(POSES, 3))
        on_rod = np.array([rng.choice(scene.frames("probe", x, 9))[:3, 3] for x in q])
        place = [10 + LENGTH / 2, 0, 0] if name == "other" else PLACES[name][1]
        q[:, scene.shift] = place - on_rod + RADIUS * rng.normal(size=(POSES, 3)) * [1, 1, 0]
        # Bisection lowers the rod from far above, until it touches.
        wanted, height = RADIUS * 10 ** rng.uniform(-2, -1.3, POSES), np.full(POSES, 0.1)
        for step in 0.1 / 2 ** np.arange(1, 19):
            depth = scene.on_probe(q + np.outer(height, up))[1]
            height += np.where(depth < wanted, -step, step)
        q += np.outer(height, up)
        force, depth = scene.on_probe(q)
        touches = np.abs(depth / wanted - 1) < 0.1
        assert touches.mean() > 0.7
        poses[name] = q[touches & force.any(axis=1)]
    return scene, outline, poses


FLAT_ENDS = [("rectangle", "flat"), ("circle", "flat")]


@pytest.mark.thorough
@pytest.mark.parametrize("section, ends", [("ellipse", "round"), *FLAT_ENDS])
def test_flat_sections_and_flat_ends_touch_before_they_are_much_inside(section, ends):
    """The strands round their edges off, by about a tenth of half the thickness."""
    scene, outline, poses = flat_touches(section, ends)
    for name in poses.keys() - {"other"}:
        for q, ours in zip(poses[name], scene.on_probe(poses[name])[1], strict=True):
            frames = scene.frames("probe", q, 128)
            surface = frames[:, None, :3, 3] + outline @ frames[:, :3, 1:3].swapaxes(1, 2)
            assert -obstacle(name)[1](surface.reshape(-1, 3))[0].min() < ours + 0.1 * RADIUS


@pytest.mark.thorough
@pytest.mark.parametrize("section, ends", [("ellipse", "round"), *FLAT_ENDS])
def test_the_force_on_flat_sections_and_flat_ends_has_no_jumps(section, ends):
    scene, _, poses = flat_touches(section, ends)
    for q in poses.values():
        for seed in range(3):
            scene.check_continuity(q, np.random.default_rng(seed))


@pytest.mark.thorough
def test_the_long_edges_of_a_rectangle_go_on_to_its_flat_end():
    """An edge of the box crosses one of the strip's, at several places near the end."""
    scene, depth = flat_touches("rectangle", "flat")[0], 0.1 * RADIUS
    box_edge, out_of_box = np.array([2, 0.01, 0]), np.array([0, 1, 1]) / np.sqrt(2)
    along, out_of_strip = np.array([0, 1, -1]) / np.sqrt(2), np.array([0, 1, 1]) / np.sqrt(2)
    turn = Rotation.align_vectors([along, -out_of_box], [[1, 0, 0], out_of_strip])[0]
    on_edge = [[LENGTH - x, 3 * RADIUS, RADIUS] for x in np.linspace(0.1, 1.5, POSES) * RADIUS]
    q = np.zeros((POSES, 12))
    q[:, scene.turn] = turn.as_rotvec()
    q[:, scene.shift] = box_edge - depth * out_of_box - turn.apply(on_edge)
    rounding = 0.1 * RADIUS * (np.sqrt(2) - 1)
    assert_allclose(scene.on_probe(q)[1], depth - rounding, rtol=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize("section, ends", [("ellipse", "round"), *FLAT_ENDS])
def test_the_force_has_no_jumps_where_thin_strands_are_deep_in_a_box(section, ends):
    """A normal turns fast where a strand's axis passes close by an edge, so the cuts go further."""
    scene, _, poses = flat_touches(section, ends)
    q, rng = poses["box"].copy(), np.random.default_rng(6)
    q[:, scene.shift] -= 0.7 * RADIUS * dense.unit(scene.on_probe(q)[0])
    scene.check_continuity(q, rng, cuts=10)
