"""The direction of imports."""

import ast
import graphlib
import itertools

from tests.support.server import ROOT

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
    "schemas",
    "schemas.messages",
    "core.roles",
    "core.tensors",
    "core.sizes",
    "core.text",
    "core.layers",
    "core",
    "porting.steps",
    "porting.codegen",
    "porting.translation",
    "porting.comparison",
    "porting",
    "porting.models",
    "client",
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
    "core": {"fastapi", "starlette", "typer", "httpx"},
    "porting": {"fastapi", "starlette", "typer", "httpx"},
}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for folder in ("kernels", "schemas", "core", "porting", "client", "app", "benchmarks")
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
    return {name.removeprefix("poolserve.") for name in imported(module) if name.startswith("poolserve.")}


def layer(module):
    return LAYERS.index(max((each for each in LAYERS if within(module, each)), key=len))


def test_imports_run_one_way():
    graph = {module: own_imports(module) for module in SOURCE}
    assert [(module, other) for module in graph for other in graph[module] if layer(other) > layer(module)] == []
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCE)  # it raises on a circle
    for module, (package, names) in itertools.product(TREES, FORBIDDEN.items()):
        found = {name for name in names for other in imported(module) if within(other, name)}
        assert not (found and within(module, package)), f"{module} imports {found}"
