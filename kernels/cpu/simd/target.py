"""What the CPU that Numba compiles for can do."""

import platform

from numba.core import codegen, config

FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_enabled = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}

NEON = platform.machine().lower() in ("aarch64", "arm64")
AVX512 = {"avx512bw", "avx512dq", "avx512vl"} <= _enabled
AVX2 = "avx2" in _enabled and not AVX512
FUSES_PRODUCTS = NEON or "fma" in _enabled
CONVERTS_FLOAT16 = NEON or "f16c" in _enabled

# Narrower registers are used in pairs, which halves the loop overhead.
VECTOR_BYTES = 64 if AVX512 else 32
# The narrowest lane that the CPU can permute; narrower dtypes are widened to it.
MIN_LANE_BYTES = 4 if AVX2 else 2 if AVX512 and "avx512vbmi" not in _enabled else 1
