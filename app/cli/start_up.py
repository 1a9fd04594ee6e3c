"""Spares the command line's own process the imports and the set-up that it has no use for."""

import gc
import os
import sys
from types import ModuleType

_LONG_RUNNING = {"serve", "pool", "backward", "compare", "check", "compile"}


def skip_what_is_needless() -> None:
    """Change settings of the whole process, which a library must not do."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Pydantic would read every package's metadata
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # httpx would load its own command line
    sys.modules.setdefault("sympy", _UnloadedSymPy("sympy"))
    if _LONG_RUNNING.isdisjoint(sys.argv[1:2]):
        gc.disable()  # the others are little more than their imports, which make no garbage


class _UnloadedSymPy(ModuleType):
    """Stands in for SymPy, which onnx-ir imports for arithmetic on sizes, and which would make `check` a third slower.

    poolserve does that arithmetic itself. Each of SymPy's names is a class here, so that onnx-ir can list it and test
    for it. Calling one raises.
    """

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Unloaded


class _Unloaded:
    def __init__(self, *args: object, **options: object) -> None:
        raise RuntimeError("onnx-ir needs SymPy after all, which poolserve's command line does not load")
