"""How Numba turns a loop, and the parts that it calls, into one module of LLVM IR.

Left to itself, Numba would link, optimise and assemble every part again at every level of nesting, which takes many
times as long.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler, compiler_lock, config, registry
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])
Types = tuple[types.Type, ...]


class _Library(codegen.JITCodeLibrary):
    """One function's IR as it was generated, and a list of those that it calls."""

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

    def finalize(self) -> None:
        self._finalized = True


def _compile(function: Callable[..., Any], arguments: Types, **options: bool) -> Any:
    flags = compiler.Flags()
    target = registry.cpu_target
    # Kernels allocate nothing, so they do without reference counts.
    common = {"nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_compile": True}
    for name, value in (common | {"boundscheck": bool(config.BOUNDSCHECK)} | options).items():
        setattr(flags, name, value)
    library = _Library(target.target_context.codegen(), function.__name__)
    contexts = target.typing_context, target.target_context
    with compiler_lock.global_compiler_lock:
        return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)


def parsed(module: ir.Module, like: llvm.ModuleRef) -> llvm.ModuleRef:
    module.triple = like.triple
    module.data_layout = like.data_layout
    return llvm.parse_assembly(str(module))


def to_module(function: Callable[..., Any], arguments: Types) -> tuple[llvm.ModuleRef, str]:
    """Compile a function to one module. Return it, and the name of its entry for Python, which releases the GIL."""
    result = _compile(function, arguments, release_gil=True)
    module = result.library._final_module
    libraries = [result.library]
    for library in libraries:
        for called in library._linking_libraries if isinstance(library, _Library) else ():
            if called not in libraries:
                libraries.append(called)
                is_part = isinstance(called, _Library)
                module.link_in(called._final_module if is_part else called._get_module_for_linking(), preserve=True)
    # Numba's wrapper insists on an environment of Python objects, which no kernel reads.
    stand_in = ir.Module()
    environment = ir.GlobalVariable(stand_in, cgutils.voidptr_t, result.fndesc.env_name)
    environment.initializer = environment.bitcast(cgutils.voidptr_t)
    environment.global_constant = True
    module.link_in(parsed(stand_in, like=module))
    return module, result.fndesc.llvm_cpython_wrapper_name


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
        result = _compile(function, arguments, no_cpython_wrapper=True, forceinline=inline)
        if not inline:
            result.library.get_function(result.fndesc.llvm_func_name).add_function_attribute("noinline")
        return result

    def lower(context: Any, builder: ir.IRBuilder, typed: Any, arguments: list[ir.Value]) -> Any:
        result = compiled(typed.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, typed, arguments)

    return declare(function, lambda arguments: compiled(arguments).signature.return_type, lower)


def inlined(function: Function) -> Function:
    """Mark kernel code that is copied into each caller, where constant arguments specialise it."""
    return _part(function, inline=True)


def outlined(function: Function) -> Function:
    """Mark kernel code that stays a function of its own."""
    return _part(function, inline=False)
