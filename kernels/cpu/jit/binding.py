"""Numba's types for vectors and memory, and the operations on them that each routine defines for its lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from poolserve.kernels.cpu.jit.linking import Types, declare
from poolserve.kernels.cpu.lanes.base import Lanes, Options
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.cpu.simd.value import I64, Value

Generator = Callable[..., Any]
_BITS = ir.VectorType(I64, target.VECTOR_BYTES // 8)


class AnyCellsType(types.Array):
    """A flat array of any dtype, so that one loop's code serves all. Only its start and its length mean anything."""

    def __init__(self) -> None:
        super().__init__(types.uint8, 1, "C", name="any cells")


class AnyCells:
    """Stands for an array of `AnyCellsType` among a routine's example arguments."""


class VectorType(types.Type): ...


class MemoryType(types.Type): ...


VECTOR = VectorType("vector")
SOURCE, TARGET, SCRATCH = map(MemoryType, ("source", "target", "scratch"))
CELLS = MemoryType("cells")  # scratch space to which a store writes only a vector's first cell
_FIELDS = {"data": types.voidptr, "size": types.intp, "indices": types.voidptr, "options": numba.typeof(Options())}

typeof_impl.register(AnyCells)(lambda *_: AnyCellsType())
register_model(AnyCellsType)(models.ArrayModel)
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))
register_model(MemoryType)(lambda manager, kind: models.StructModel(manager, kind, list(_FIELDS.items())))


@unbox(AnyCellsType)
def _unbox_cells(kind: AnyCellsType, array: ir.Value, c: Any) -> NativeValue:
    native = c.context.make_array(kind)(c.context, c.builder)
    status = c.pyapi.numba_array_adaptor(array, c.builder.bitcast(native._getpointer(), c.pyapi.voidptr))
    return NativeValue(native._getvalue(), is_error=cgutils.is_not_null(c.builder, status))


@dataclass(frozen=True)
class Memory:
    """A kernel's input, output or scratch space, as generated code sees it. Sizes and offsets count cells."""

    kind: MemoryType
    data: Value
    size: Value
    indices: Value
    options: Options

    def check(self, start: Value, end: Value) -> None:
        """Trap on an access out of bounds, if NUMBA_BOUNDSCHECK is set. Numba's own checks do not see vectors."""
        if config.BOUNDSCHECK:
            with start.builder.if_then(((start < 0) | (end > self.size)).llvm, likely=False):
                start.call("llvm.trap", returns=ir.VoidType())


@dataclass(frozen=True)
class Variant:
    """The lanes that an operation generates code for, and the builder that receives the code."""

    lanes: Lanes
    builder: ir.IRBuilder

    def constant(self, kind: ir.Type, value: Any) -> Value:
        return Value(self.builder, kind(value))


def opener(kind: MemoryType) -> Any:
    """Return an intrinsic that wraps an array, an array of indices and options as memory of this kind."""

    def generate(context: Any, builder: ir.IRBuilder, typed: Any, arguments: list[ir.Value]) -> ir.Value:
        cells, indices = (context.make_array(typed.args[at])(context, builder, arguments[at]) for at in (0, 1))
        memory = cgutils.create_struct_proxy(kind)(context, builder)
        memory.data, memory.indices = (builder.bitcast(array.data, cgutils.voidptr_t) for array in (cells, indices))
        memory.size = cells.nitems
        memory.options = arguments[2]
        return memory._getvalue()

    return intrinsic(lambda _, cells, indices, options: (kind(cells, indices, options), generate))


@intrinsic
def as_cells(_: Any, scratch: MemoryType) -> Any:
    return CELLS(scratch), lambda context, builder, typed, arguments: arguments[0]


def stack_integers(count: int) -> Any:
    """Return an intrinsic that gives stack space for `count` integers, which lasts until its caller returns."""

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.alloca_once(builder, I64, size=count)

    return intrinsic(lambda _: (types.CPointer(types.int64)(), generate))


Operations = dict[str, tuple[Generator, Types, ir.FunctionType]]
_called: Operations = {}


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


def operations_in(module: llvm.ModuleRef) -> Operations:
    return {function.name: _called[function.name] for function in module.functions if function.name in _called}


def definitions(operations: Operations, lanes: Lanes) -> ir.Module:
    """Return a module that defines each of a loop's operations for these lanes."""
    module = ir.Module()
    for name, (generator, arguments, kind) in operations.items():
        _define(ir.Function(module, kind, name), generator, arguments, lanes)
    return module


def _define(function: ir.Function, generate: Generator, arguments: Types, lanes: Lanes) -> None:
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())

    def unpack(kind: types.Type, packed: ir.Value) -> Value | Memory | list[Value]:
        if isinstance(kind, types.BaseTuple):
            return [Value(builder, part) for part in cgutils.unpack_tuple(builder, packed)]
        if not isinstance(kind, MemoryType):
            return Value(builder, builder.bitcast(packed, lanes.vector) if kind is VECTOR else packed)
        data, size, indices, settings = (Value(builder, field) for field in cgutils.unpack_tuple(builder, packed))
        options = [Value(builder, option) for option in cgutils.unpack_tuple(builder, settings.llvm)]
        return Memory(kind, data, size, indices, Options(*options))

    result = generate(Variant(lanes, builder), *map(unpack, arguments, function.args))
    returns = function.ftype.return_type
    builder.ret(returns(None) if result is None else builder.bitcast(result.llvm, returns))
