"""From LLVM IR to machine code for this CPU's level, and from that to a function that Python can call."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core import codegen, registry

from poolserve.kernels.cpu.simd import target

Entry = Callable[..., Any]


def _new_machine() -> llvm.TargetMachine:
    codegen.initialize_llvm()
    is_x86 = target.LEVEL.cpu.startswith("x86")
    # The CPU's name also brings these two, which the level does not check for.
    features = f"{target.LEVEL.features},-lzcnt,-movbe" if target.LEVEL.needs else ""
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        target.LEVEL.cpu, features, opt=3, reloc="static" if is_x86 else "default", codemodel="jitdefault", jit=True
    )


_machine = functools.cache(_new_machine)


def optimise(module: llvm.ModuleRef, entry: str, level: int) -> None:
    """Optimise a module in place. Only `entry` stays visible, so that all else can be inlined or dropped."""
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry:
            symbol.linkage = llvm.Linkage.internal
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(_machine(), options)
    builder.getModulePassManager().run(module, builder)


def object_code(module: llvm.ModuleRef) -> bytes:
    return _machine().emit_object(module)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    registry.cpu_target.target_context  # noqa: B018  # making it tells LLVM where Numba's helper functions are
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())


def load(code: bytes, entry: str) -> Entry:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    address = _engine().get_function_address(entry)
    return _dynfunc.make_function(sys.modules[__name__], entry, "", address, _dynfunc.Environment({}), ())
