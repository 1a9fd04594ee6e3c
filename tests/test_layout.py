"""The direction of imports, and names that mean one thing."""

import ast
import collections
import graphlib
import itertools

from benchmarks.server import ROOT

# A module belongs to the longest of these that starts its name, and may import from that one and those before it.
LAYERS = [
    "kernels",
    "kernels.cpu.simd",
    "kernels.cpu.lanes",
    "kernels.cpu.jit",
    "kernels.cpu.geometry",
    "kernels.cpu.loops",
    "kernels.cpu",
    "kernels.cuda",
    "schemas.operator",
    "schemas.frameworks",
    "schemas.tensors",
    "schemas",
    "client",
    "app.core",
    "app.settings",
    "app.telemetry",
    "app.http",
    "app.api",
    "app.playground",
    "app",
    "app.cli",
]
# What these parts must do without, so that each stays usable and quick to import on its own.
FORBIDDEN = {
    "kernels": {"pydantic"},
    "schemas": {"numba", "fastapi", "starlette", "httpx", "poolserve.kernels.cpu", "poolserve.kernels.cuda"},
    "client": {"numba", "fastapi", "starlette", "poolserve.kernels.cpu", "poolserve.kernels.cuda"},
    "app.core": {"fastapi", "starlette", "typer", "httpx", "poolserve.client"},
    "benchmarks": {"tests"},
}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for folder in ("kernels", "schemas", "client", "app", "benchmarks")
    for path in (ROOT / folder).rglob("*.py")
}
SOURCE = [module for module in TREES if not module.startswith("benchmarks")]


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def imported(module):
    """Also within functions, and for type checkers."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name.removeprefix("poolserve.") in TREES else node.module


def own_imports(module):
    return {name.removeprefix("poolserve.") for name in imported(module) if within(name, "poolserve")}


def layer(module):
    return LAYERS.index(max((each for each in LAYERS if within(module, each)), key=len))


def test_imports_run_one_way():
    graph = {module: own_imports(module) for module in SOURCE}
    assert [(module, other) for module in graph for other in graph[module] if layer(other) > layer(module)] == []
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCE)  # it raises on a circle
    for module, (package, names) in itertools.product(TREES, FORBIDDEN.items()):
        found = {name for name in names for other in imported(module) if within(other, name)}
        assert not (found and within(module, package)), f"{module} imports {found}"


def test_a_class_name_is_used_once_outside_the_frameworks():
    trees = (TREES[module] for module in SOURCE if not within(module, "schemas.frameworks"))
    names = (node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []
