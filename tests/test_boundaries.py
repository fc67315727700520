"""No package reads the private members of another. `make lint` checks the imports."""

import ast
import graphlib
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
# These files hold the renderers that SoRoMoX has for one family each, and that refuse the others.
FOR_ONE_FAMILY = {"_pneumatic_arms.py", "opencv_renderer.py"}


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__") and name not in FOREIGN


def is_own(node: ast.expr) -> bool:
    """Whether it is the object whose method is running. A subclass may use what it inherits."""
    return ast.unparse(node) in ("self", "cls", "super()", "type(self)")


def members(tree: ast.AST) -> Iterator[str]:
    """The names that it or its classes define, and that their methods assign to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        for line in node.body if isinstance(node, ast.ClassDef | ast.Module) else ():
            if isinstance(line, ast.FunctionDef):
                yield line.name
            for target in getattr(line, "targets", [getattr(line, "target", None)]):
                if isinstance(target, ast.Name):
                    yield target.id


def foreign_reads(trees: dict[str, ast.AST], package: str) -> Iterator[str]:
    """Private attributes that the package does not define, and private names of others."""
    own = {name for tree in trees.values() for name in members(tree)}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            names = []
            if isinstance(node, ast.Attribute) and not is_own(node.value):
                names = [node.attr]
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
                names = [x.value for x in node.args[1:2] if isinstance(x, ast.Constant)]
            elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("soromox."):
                folder = ROOT.joinpath(*node.module.split(".")[1:])
                if node.module.split(".")[1] != package and not folder.is_dir():
                    names = [alias.name for alias in node.names]
            yield from (
                f"{path}:{node.lineno} {x}" for x in names if is_private(x) and x not in own
            )


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_package_reads_no_private_member_of_another(package):
    trees = {str(x.relative_to(ROOT)): ast.parse(x.read_bytes()) for x in PACKAGES[package]}
    assert list(foreign_reads(trees, package)) == []


def test_the_check_finds_each_kind_of_read():
    code = """
from soromox.systems._robot import _helper
class Own:
    def _mine(self, robot, other):
        return self._inherited, other._mine, robot._size, getattr(robot, "_law")
"""
    found = {read.split()[1] for read in foreign_reads({"x.py": ast.parse(code)}, "rendering")}
    assert found == {"_helper", "_size", "_law"}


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
