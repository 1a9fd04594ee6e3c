import os
import subprocess
import sys
from typing import Annotated

from typer import Option

from poolserve.app.cli.terminal import Stop, progress_bar, say


def compile(
    portable: Annotated[bool, Option("--portable", help="For every level of CPU of this architecture.")] = False,
) -> None:
    """Compile every CPU kernel into the cache, so that no later job waits for that."""
    from poolserve.core.devices.cpu import usable_cores
    from poolserve.kernels.cpu import warmup
    from poolserve.kernels.cpu.jit import cache
    from poolserve.kernels.cpu.simd import target

    if not cache.is_writable():
        raise Stop(f"cannot write {cache.folder()}; POOLSERVE_CACHE_DIR names another folder")
    routines = warmup.all_routines()
    with progress_bar(f"compiling for {target.LEVEL.name}") as progress:
        warmup.fill_cache(routines, usable_cores(), progress=progress)
    if warmup.missing_routines():
        raise Stop(f"some kernels could not be stored in {cache.folder()}; its disk may be full")
    say(f"{len(routines)} kernels in {cache.folder()}", f"{target.LEVEL.name}: ")
    if not portable:
        return
    for level in target.LEVELS:
        if level == target.LEVEL:
            continue
        # A process knows one level. It only writes this code, so its own CPU need not be able to run it.
        command = [sys.executable, "-P", "-m", "poolserve.app.cli", "compile"]
        if subprocess.run(command, env=os.environ | {"NUMBA_CPU_FEATURES": level.features or ","}).returncode:
            raise Stop(f"compiling for {level.name} failed")
