"""The level of CPU that kernels are compiled for. There are only a few, so that one cache serves many machines."""

import platform
from typing import NamedTuple

from numba.core import codegen, config


class CpuLevel(NamedTuple):
    name: str
    cpu: str  # for LLVM
    needs: tuple[str, ...] = ()

    @property
    def features(self) -> str:
        """The features that the level needs, as LLVM and NUMBA_CPU_FEATURES spell them."""
        return ",".join(f"+{feature}" for feature in self.needs)


_V3 = "avx", "avx2", "fma", "f16c", "bmi", "bmi2"
_V4 = *_V3, "avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"
_X86 = [
    CpuLevel("x86-64-v4-vbmi", "x86-64-v4", (*_V4, "avx512vbmi")),
    CpuLevel("x86-64-v4", "x86-64-v4", _V4),
    CpuLevel("x86-64-v3", "x86-64-v3", _V3),
    CpuLevel("x86-64", "x86-64"),
]
_MACHINE = platform.machine().lower()
NEON = _MACHINE in ("aarch64", "arm64")
LEVELS = _X86 if _MACHINE in ("x86_64", "amd64") else [CpuLevel("neon" if NEON else _MACHINE, "generic")]

_offered = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LEVEL = next(level for level in LEVELS if all(f"+{feature}" in _offered for feature in level.needs))

AVX512 = "avx512f" in LEVEL.needs
AVX2 = "avx2" in LEVEL.needs and not AVX512
CONVERTS_FLOAT16 = NEON or AVX2 or AVX512
# Whether an unaligned load is cheaper than a permute. One of 64 bytes always spans two cache lines.
SHIFTS_BY_LOADS = not AVX512

# Narrower registers are used in pairs, which halves the loop overhead.
VECTOR_BYTES = 64 if AVX512 else 32
# The narrowest lane that the CPU can permute; narrower dtypes are widened to it.
MIN_LANE_BYTES = 2 if AVX512 and "avx512vbmi" not in LEVEL.needs else 1
