"""No package reads the private members of another. `make lint` checks the order of the imports.

A private function or constant belongs to its module, and a private member of a class to that
class's package. Members are told apart by their names. Where classes of two packages have a member
of one name, a file may read it only if the classes that it defines and imports show that it is its
own package's. If they do not, rename one of the two.
"""

import ast
import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pytest

import soromox

ROOT = Path(soromox.__file__).parent
PACKAGES = {
    x.stem: sorted(x.rglob("*.py")) or [x]
    for x in ROOT.iterdir()
    if x.suffix == ".py" or (x / "__init__.py").exists()
}
# What other libraries spell with an underscore: the methods of named tuples, a part of Viser, and
# the C function behind a wrapper of llvmlite.
FOREIGN = {"_asdict", "_cfn", "_fields", "_make", "_replace", "_websock_server"}
ACCESSORS = ("getattr", "hasattr", "setattr", "object.__setattr__")
# These files hold the renderers that SoRoMoX has for one family each, and that refuse the others.
FOR_ONE_FAMILY = {"_pneumatic_arms.py", "opencv_renderer.py"}


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__") and name not in FOREIGN


def is_own(node: ast.expr) -> bool:
    """Whether it is the object whose method is running. A subclass may use what it inherits."""
    return ast.unparse(node) in ("self", "cls", "super()", "type(self)")


def own_members(cls: ast.ClassDef) -> Iterator[str]:
    """The names that its body defines, and those of `self` that its methods assign to."""
    for node in ast.walk(cls):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_assigned and is_own(node.value):
            yield node.attr
    for line in cls.body:
        if isinstance(line, ast.FunctionDef):
            yield line.name
        for target in getattr(line, "targets", [getattr(line, "target", None)]):
            if isinstance(target, ast.Name):
                yield target.id


def private_reads(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """The line and the name of each private member that is used, other than through `self`."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Attribute) and not is_own(node.value):
            names = [node.attr]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ACCESSORS:
            names = [] if is_own(node.args[0]) else [getattr(node.args[1], "value", "")]
        yield from ((node.lineno, x) for x in names if isinstance(x, str) and is_private(x))


class Source:
    """The parsed files of all packages, by their paths, and their classes."""

    def __init__(self, texts: dict[str, str]) -> None:
        self.trees = {path: ast.parse(text) for path, text in texts.items()}
        self.classes = defaultdict(list)  # by name: the path and the node of each
        self.owners = defaultdict(set)  # by the name of a member: the packages that have one
        for path, tree in self.trees.items():
            for cls in (x for x in ast.walk(tree) if isinstance(x, ast.ClassDef)):
                self.classes[cls.name].append((path, cls))
                for member in own_members(cls):
                    self.owners[member].add(package_of(path))

    def owners_through(self, name: str, member: str, near: str) -> set[str]:
        """The packages that bring that member into the class of this name in or `near` a path."""
        found = self.classes.get(name, [])
        found = [x for x in found if x[0] == near] or found
        owners = set()
        for path, cls in found:
            bases = {ast.unparse(base).rpartition(".")[2] for base in cls.bases} - {name}
            inherited = {x for base in bases for x in self.owners_through(base, member, path)}
            owners |= inherited or {package_of(path) for x in own_members(cls) if x == member}
        return owners

    def trespasses(self, package: str) -> Iterator[str]:
        for path, tree in self.trees.items():
            if package_of(path) == package:
                yield from (f"{path}:{line} {name}" for line, name in self.in_file(path, tree))

    def in_file(self, path: str, tree: ast.AST) -> Iterator[tuple[int, str]]:
        known = set()  # the names of the classes that the file defines or imports
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                known.add(node.name)
            elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("soromox"):
                known.update(names := [alias.name for alias in node.names])
                if not ROOT.joinpath(*node.module.split(".")[1:]).is_dir():
                    yield from ((node.lineno, name) for name in names if is_private(name))
        for line, member in private_reads(tree):
            owners = self.owners[member]
            if len(owners) > 1:
                owners = {x for name in known for x in self.owners_through(name, member, path)}
            if owners != {package_of(path)}:
                yield line, member


def package_of(path: str) -> str:
    return Path(path).parts[0].removesuffix(".py")


@pytest.fixture(scope="module")
def source():
    paths = sorted(ROOT.rglob("*.py"))
    return Source({x.relative_to(ROOT).as_posix(): x.read_text(encoding="utf-8") for x in paths})


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_package_reads_no_private_member_of_another(source, package):
    assert list(source.trespasses(package)) == []


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_package_imports_only_what_the_others_declare(source, package):
    """That is their public names, and those of their modules `interface`."""
    imported = [
        (path, *node.module.split(".")[1:], alias.name)
        for path, tree in source.trees.items()
        for node in ast.walk(tree)
        if package_of(path) == package and isinstance(node, ast.ImportFrom)
        for alias in node.names
        if node.module.startswith("soromox.")
    ]
    is_undeclared = lambda owner, *names: owner != package and any(map(is_private, names))
    assert [x for x in imported if is_undeclared(*x[1:])] == []


def test_the_check_finds_each_kind_of_read():
    robot = "class Robot:\n    _size = _law = _mass = _color = _shape = None"
    neighbour = """
def _size(): ...
def _draw(): ...
class Painter:
    _mass = _shape = _brush = None
"""
    reader = """
from soromox.rendering import _painter
from soromox.rendering.matplotlib._painter import _draw
from soromox.systems.base._robot import Robot, _helper
class Own:
    def _mine(self, robot, other, painter):
        robot._color = self._inherited, other._mine, painter._brush
        return robot._size, getattr(robot, "_law"), robot._mass, _painter._draw
"""
    clear = "from soromox.rendering.matplotlib._painter import Painter\nPainter()._shape"
    unclear = "def shape_of(thing): return thing._shape"
    texts = {"_painter.py": neighbour, "a.py": reader, "b.py": clear, "c.py": unclear}
    texts = {f"rendering/{name}": text for name, text in texts.items()}
    found = Source(texts | {"systems/base/_robot.py": robot}).trespasses("rendering")
    in_reader = ["_color", "_draw", "_draw", "_helper", "_law", "_mass", "_size"]
    assert sorted(re.sub(r"rendering/|\.py:\d+", "", x) for x in found) == [
        *(f"a {name}" for name in in_reader),
        "c _shape",
    ]


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("package", ["analysis", "environment", "mechanics", "simulation"])
def test_the_imports_within_a_package_form_no_circle(package):
    """Those in functions and those for the type checker count too."""
    paths = {module_name(path): path for path in PACKAGES[package]}
    imported = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                submodule = f"{node.module}.{alias.name}"
                imported[name].add(submodule if submodule in paths else node.module)
    assert set(graphlib.TopologicalSorter(imported).static_order()) >= set(paths)


@pytest.mark.parametrize("package", ["rendering", "export", "_command"])
def test_a_package_that_shows_robots_names_no_family(package):
    from soromox import systems

    members = {name: getattr(systems, name) for name in systems.__all__}
    families = {
        name
        for name, x in members.items()
        if isinstance(x, type) and issubclass(x, systems.SoftRobot)
    }
    families -= {"SoftRobot", "Assembly"}
    assert len(families) >= 8
    for path in (x for x in PACKAGES[package] if x.name not in FOR_ONE_FAMILY):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        names = {getattr(x, "id", None) or getattr(x, "attr", None) for x in nodes}
        assert not names & families, path
