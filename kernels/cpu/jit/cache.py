"""Compiles each kernel variant once, and keeps its machine code on disk for later starts.

Numba's own cache misses changes in other files, races between processes and raises on a folder it cannot
write. Here a file is named after everything that shapes its code, and one that is damaged is ignored.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import compiler, config, registry, serialize

from poolserve.kernels.cpu.jit import linking

Entry = Callable[..., Any]
_entries: dict[str, Entry] = {}
_lock = threading.Lock()


def is_compiled(name: str) -> bool:
    return name in _entries


def would_store(name: str) -> bool:
    """Whether the cache lacks this variant and can take it."""
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True, mode=0o755)
    return os.access(_folder(), os.W_OK) and not (_folder() / name).exists()


def entry_point(name: str, kernel: Callable[..., Any], example: tuple[Any, ...]) -> Entry:
    """`kernel`, compiled for arguments like `example`. It checks no types, which keeps a call short."""
    if name not in _entries:
        with _lock:
            if name not in _entries:
                path = _folder() / name
                _entries[name] = (_load(path) or _compile(kernel, example, path)).entry_point
    return _entries[name]


@functools.cache
def _folder() -> Path:
    kernels = Path(__file__).parents[2]
    machine = registry.cpu_target.target_context.codegen().magic_tuple()
    toolchain = sys.version, numba.__version__, llvmlite.__version__, machine, config.BOUNDSCHECK
    digest = hashlib.sha256(repr(toolchain).encode())
    for source in sorted([*kernels.glob("*.py"), *kernels.glob("cpu/**/*.py")]):
        digest.update(source.relative_to(kernels).as_posix().encode() + source.read_bytes())
    root = os.environ.get("POOLSERVE_CACHE_DIR") or platformdirs.user_cache_dir("poolserve")
    return Path(root, digest.hexdigest()[:24])


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


def _load(path: Path) -> Any:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:32], stored[32:]
    if checksum != _checksum(path, payload):
        return None
    return compiler.CompileResult._rebuild(registry.cpu_target.target_context, *pickle.loads(payload))


def _compile(kernel: Callable[..., Any], example: tuple[Any, ...], path: Path) -> Any:
    result = linking.compile_variant(kernel, tuple(map(numba.typeof, example)))
    payload = serialize.dumps(result._reduce())
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o755)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            staged = Path(staging, path.name)
            staged.write_bytes(_checksum(path, payload) + payload)
            staged.replace(path)
    return result
