"""Numba's types for vectors and memory, and the operations on them that each variant defines for its lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from poolserve.kernels.cpu.jit.linking import Types, called_functions, declare
from poolserve.kernels.cpu.lanes.base import Lanes, Options
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.cpu.simd.value import I64, Value

Generator = Callable[..., Any]
_BITS = ir.VectorType(I64, target.VECTOR_BYTES // 8)


class LanesType(types.Type):
    """Carries the lanes at compile time and nothing at run time."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        super().__init__(lanes.name)


class VectorType(types.Type): ...


class MemoryType(types.Type): ...


VECTOR = VectorType("vector")
SOURCE, TARGET, SCRATCH = map(MemoryType, ("source", "target", "scratch"))
CELLS = MemoryType("cells")  # scratch space to which a store writes only a vector's first cell
_FIELDS = {"data": types.voidptr, "size": types.intp, "indices": types.voidptr, "options": numba.typeof(Options())}

typeof_impl.register(Lanes)(lambda lanes, _: LanesType(lanes))
register_model(LanesType)(models.OpaqueModel)
unbox(LanesType)(lambda kind, obj, c: NativeValue(c.context.get_dummy_value()))
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))
register_model(MemoryType)(lambda manager, kind: models.StructModel(manager, kind, list(_FIELDS.items())))


@dataclass(frozen=True)
class Memory:
    """A kernel's input, output or scratch space, as generated code sees it. Sizes and offsets count cells."""

    kind: MemoryType
    data: Value
    size: Value
    indices: Value
    options: Options

    def check(self, start: Value, end: Value) -> None:
        """Vector access bypasses Numba's checks, so NUMBA_BOUNDSCHECK is honoured here."""
        if config.BOUNDSCHECK:
            with start.builder.if_then(((start < 0) | (end > self.size)).llvm, likely=False):
                start.call("llvm.trap", returns=ir.VoidType())


@dataclass(frozen=True)
class Variant:
    """What an operation generates code for."""

    lanes: Lanes
    builder: ir.IRBuilder

    def constant(self, kind: ir.Type, value: Any) -> Value:
        return Value(self.builder, kind(value))


def opener(kind: MemoryType) -> Any:
    """A function from an array, an array of indices and options to memory of this kind."""

    def generate(context: Any, builder: ir.IRBuilder, typed: Any, arguments: list[ir.Value]) -> ir.Value:
        cells, indices = (context.make_array(typed.args[at])(context, builder, arguments[at]) for at in (0, 1))
        memory = cgutils.create_struct_proxy(kind)(context, builder)
        memory.data, memory.indices = (builder.bitcast(array.data, cgutils.voidptr_t) for array in (cells, indices))
        memory.size, memory.options = cells.nitems, arguments[2]
        return memory._getvalue()

    return intrinsic(lambda _, cells, indices, options: (kind(cells, indices, options), generate))


@intrinsic
def as_cells(_: Any, scratch: MemoryType) -> Any:
    return CELLS(scratch), lambda context, builder, typed, arguments: arguments[0]


def stack_integers(count: int) -> Any:
    """A function that gives room for `count` integers, which lasts until its caller returns."""

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.alloca_once(builder, I64, size=count)

    return intrinsic(lambda _: (types.CPointer(types.int64)(), generate))


_called: dict[str, tuple[Generator, Types, ir.FunctionType]] = {}


def operation(returns: types.Type = types.none) -> Callable[[Generator], Generator]:
    """Make `generate(variant, *arguments)` callable from kernels as `generate(*arguments)`."""

    def register(generate: Generator) -> Generator:
        def lower(context: Any, builder: ir.IRBuilder, typed: Any, arguments: list[ir.Value]) -> ir.Value:
            name = ".".join(["poolserve", generate.__name__, *map(str, typed.args)])
            kind = ir.FunctionType(context.get_value_type(returns), [argument.type for argument in arguments])
            _called[name] = generate, typed.args, kind
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

        return declare(generate, lambda _: returns, lower)

    return register


@intrinsic
def define_operations(_: Any, lanes: LanesType) -> Any:
    """Give the operations that the kernel calls their meaning for these lanes."""

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        for name in sorted(called_functions(context, builder) & _called.keys()):
            generator, arguments, kind = _called[name]
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            _define(function, generator, arguments, lanes.lanes)
        return context.get_dummy_value()

    return types.none(lanes), generate


def _define(function: ir.Function, generate: Generator, arguments: Types, lanes: Lanes) -> None:
    function.linkage = "weak_odr"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())

    def unpack(kind: types.Type, llvm: ir.Value) -> Value | Memory | list[Value]:
        if isinstance(kind, types.BaseTuple):
            return [Value(builder, part) for part in cgutils.unpack_tuple(builder, llvm)]
        if not isinstance(kind, MemoryType):
            return Value(builder, builder.bitcast(llvm, lanes.vector) if kind is VECTOR else llvm)
        data, size, indices, packed = (Value(builder, field) for field in cgutils.unpack_tuple(builder, llvm))
        options = [Value(builder, option) for option in cgutils.unpack_tuple(builder, packed.llvm)]
        return Memory(kind, data, size, indices, Options(*options))

    result, returns = (
        generate(Variant(lanes, builder), *map(unpack, arguments, function.args)),
        function.ftype.return_type,
    )
    builder.ret(returns(None) if result is None else builder.bitcast(result.llvm, returns))
