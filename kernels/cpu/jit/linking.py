"""How Numba compiles the kernels: their loops once, to LLVM IR that each variant then links and optimises.

Left to itself, Numba would type, optimise and assemble every helper again for every variant and at every
level of nesting, which takes five times as long.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, compiler_lock, config, registry
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])
Types = tuple[types.Type, ...]


def _optimise(library: codegen.JITCodeLibrary, level: int) -> None:
    passes, builder = library.codegen._module_pass_manager(opt=level, loop_vectorize=False, slp_vectorize=False)
    passes.run(library._final_module, builder)


class _Library(codegen.JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        # Loops here run a few times and are vectors already, so unrolling by a guess only adds code.
        no_guess = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.runtime.disable")])
        for function in module.functions:
            order = {block: position for position, block in enumerate(function.blocks)}
            for block in function.blocks:
                if any(order.get(to, len(order)) <= order[block] for to in block.terminator.operands):
                    loop = ir.MDValue(module, [no_guess], str(len(module.metadata)))
                    loop.operands = (loop, no_guess)
                    block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self.codegen._data_layout


class _PartLibrary(_Library):
    """Tidied IR, never machine code."""

    def _optimize_final_module(self) -> None:
        _optimise(self, 1)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _VariantLibrary(_Library):
    def _optimize_final_module(self) -> None:
        # Each variant gives the shared parts another meaning, so none may be visible to the rest.
        for function in self._final_module.functions:
            if function.linkage in (llvm.Linkage.linkonce_odr, llvm.Linkage.weak_odr):
                function.linkage = llvm.Linkage.internal
        _optimise(self, 2)


def _compile(function: Callable[..., Any], arguments: Types, kind: type[_Library], **options: bool) -> Any:
    flags, target = compiler.Flags(), registry.cpu_target
    # Kernels allocate nothing, so they do without reference counts.
    common = {"nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "boundscheck": bool(config.BOUNDSCHECK)}
    for name, value in (common | options).items():
        setattr(flags, name, value)
    library = kind(target.target_context.codegen(), function.__name__)
    library.enable_object_caching()
    contexts = target.typing_context, target.target_context
    with compiler_lock.global_compiler_lock:
        return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)


def compile_variant(function: Callable[..., Any], arguments: Types) -> Any:
    """Machine code that Python can call, and that runs without the GIL."""
    return _compile(function, arguments, _VariantLibrary, release_gil=True)


def called_functions(context: Any, builder: ir.IRBuilder) -> set[str]:
    """By the function that is being lowered, so far, and by the parts that it links."""
    parts = context.active_code_library._linking_libraries
    return {*builder.module.globals, *(function.name for part in parts for function in part._final_module.functions)}


def declare(function: Function, returns: Callable[[Types], types.Type], lower: Callable[..., Any]) -> Function:
    """Let kernels call `function`."""

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: Types, keywords: dict[str, Any]) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            return signature(returns(arguments), *arguments)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


def _part(function: Function, inline: bool) -> Function:
    @functools.cache
    def compiled(arguments: Types) -> Any:
        result = _compile(
            function, arguments, _PartLibrary, no_compile=True, no_cpython_wrapper=True, forceinline=inline
        )
        if not inline:
            result.library.get_function(result.fndesc.llvm_func_name).add_function_attribute("noinline")
        return result

    def lower(context: Any, builder: ir.IRBuilder, typed: Any, arguments: list[ir.Value]) -> Any:
        result = compiled(typed.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, typed, arguments)

    return declare(function, lambda arguments: compiled(arguments).signature.return_type, lower)


def inlined(function: Function) -> Function:
    """Kernel code that is copied into each caller, where constant arguments specialise it."""
    return _part(function, inline=True)


def outlined(function: Function) -> Function:
    """Kernel code that stays a function of its own."""
    return _part(function, inline=False)
