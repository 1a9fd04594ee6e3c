"""What an operator declares: its parameters, its rules, and how valid parameters become a plan."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict

from poolserve.kernels.dtypes import NUMPY_FLOATS
from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction, Shape
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Json, Kind, like, span
from poolserve.schemas.operator.rules import Cause, DeferredModel, Level, Rule, Unusable, listed

Rules = tuple[Rule, ...]
Roundings = tuple[Rounding | None, ...]  # None stands for windows that need no kernel: global and adaptive ones


class Framework(NamedTuple):
    name: str
    prefix: str  # of its rules' ids
    source: str  # the address of an operator's document, from its `name` or its `last` part
    build: str  # the one that the notes describe, on the CPU
    value_error: str = "ValueError"
    dtype_error: str = "TypeError"
    wants_fixed_sizes: bool = False  # a port is rather tied to the given size than works sizes out at run time


class Ties(Enum):
    """Where a maximum's gradient goes when several cells of a window are equal."""

    FIRST = "to the first of equal cells"
    EACH = "in full to each of equal cells"
    SHARED = "in even shares to equal cells"
    ANY = "to any one of equal cells"


class Example(NamedTuple):
    params: Json
    shape: Shape
    dtype: str = "float32"
    operands: Mapping[str, list[int]] = {}  # their cells in C order


class WindowSpec(NamedTuple):
    """What translation asks an operator to spell in its own parameters."""

    reduction: Reduction
    windows: Sequence[Sliding | Adaptive]
    channels_last: bool = False
    divisor: Divisor | int = Divisor.PADDED
    power: float = 1
    indexing: Indexing | None = None
    output_shape: Shape | None = None  # of unpooling, if the windows do not give it

    @property
    def rounding(self) -> Rounding | None:
        return self.windows[0].rounding if isinstance(self.windows[0], Sliding) else None

    def each(self, field: str) -> list[int]:
        return [getattr(window, field) for window in self.windows]

    def packed(self, field: str) -> Any:
        """One number if all axes agree, else a list."""
        return like(0, self.each(field))


class Parameter(NamedTuple):
    kind: Kind
    rules: Rules  # those that need no other parameter


class Declaration(DeferredModel):
    """Subclasses declare parameters as fields annotated with a `Kind`, and say how those become windows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    framework: ClassVar[Framework]
    source: ClassVar[str]
    summary: ClassVar[str]
    example: ClassVar[Example]
    in_menu: ClassVar[bool] = True  # whether lists and menus show it; if not, it is still found by its name
    reductions: ClassVar[tuple[Reduction, ...]]
    rank: ClassVar[int] = 0  # pooled axes; 0 is all that follow the batch and the channels
    ranks: ClassVar[Sequence[int]]  # of the input
    dtypes: ClassVar[tuple[str, ...]] = NUMPY_FLOATS
    uncomputed_dtypes: ClassVar[tuple[str, ...]] = ()  # those that the framework takes too, and poolserve does not
    operands: ClassVar[tuple[str, ...]] = ()  # the tensors that it takes beside the input
    call_parameters: ClassVar[tuple[str, ...]] = ()  # those that a layer takes with its input, and not when it is made
    rules: ClassVar[Rules] = ()  # beyond those of each parameter alone and of any input
    source_rules: ClassVar[Rules] = ()  # those that only the source of a translation must obey
    always_spelled: ClassVar[tuple[str, ...]] = ()  # translation writes these even where they are the default
    roundings: ClassVar[Roundings] = (None,)  # those that it can spell, the most natural first
    has_channels_last: ClassVar[bool] = False
    largest_window: ClassVar[Sliding | None] = None  # translation splits a larger kernel or stride into steps
    widest: ClassVar[int | None] = None  # a port that holds at any size does so only up to this width

    def given(self, name: str, otherwise: Any = None) -> Any:
        """A parameter that only some operators of a family have."""
        return getattr(self, name) if name in self.parameters() else otherwise

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        """The dtypes in which the usual build has a kernel for this call."""
        return self.dtypes + self.uncomputed_dtypes

    def takes_empty_batch(self, x: Input) -> bool:
        """Whether the usual build does."""
        return True

    def keeps_non_finite(self, x: Input) -> bool:
        """Whether the usual build passes NaN and -inf on in this call."""
        return True

    def ties(self, x: Input) -> Ties:
        """Where the usual build sends a maximum's gradient in this call."""
        return Ties.FIRST

    def export_obstacle(self, x: Input) -> str | None:
        """Why the framework's own exporter fails on this call, if it is known to."""
        return None

    def empty_value(self, x: Input) -> float | None:
        """What the usual build gives for a window that holds no cell, if that is known to be poolserve's value too."""
        return None

    def output_dtype(self, x: Input) -> str:
        """It can differ from the input's only for a dtype that poolserve does not compute."""
        return x.dtype

    def keeps_pooled_axes(self) -> bool:
        """If not, the output lacks them. Only global pooling can do that."""
        return True

    def dims(self, ndim: int) -> range:
        """The input's pooled axes."""
        return range(ndim - self.rank if self.rank else 2, ndim)

    def windows(self, x: Input) -> Sequence[Windows]:
        """How windows lie along each pooled axis."""
        raise NotImplementedError

    def options(self, x: Input) -> Json:
        """The plan's fields other than its geometry."""
        return {}

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, Any]:
        """The parameter to blame for an empty output, and its value for these kernels."""
        raise NotImplementedError

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        """The parameters that come nearest to these windows. Translation lowers them again to see if they match."""
        return {}

    @classmethod
    def named(cls, name: str, **settings: Any) -> type[Self]:
        """This model as one operator of its framework."""
        source = cls.framework.source.format(name=name, last=name.rpartition(".")[2])
        namespace = {"name": name, "source": source, "__module__": cls.__module__} | settings
        return type(name.replace(".", "_"), (cls,), namespace)

    @classmethod
    @cache
    def parameters(cls) -> dict[str, Parameter]:
        kinds = {name: info.metadata[0] for name, info in cls.model_fields.items()}
        return {name: Parameter(kind, tuple(kind.rules(name, cls.rank))) for name, kind in kinds.items()}

    @classmethod
    @cache
    def defaults(cls) -> Json:
        return {name: info.default for name, info in cls.model_fields.items() if not info.is_required()}

    @classmethod
    def id_of(cls, rule: Rule) -> str:
        return f"{'poolserve' if rule.level is Level.UNCOMPUTED else cls.framework.prefix}.{rule.name}"

    @classmethod
    def text_of(cls, rule: Rule) -> str:
        return rule.text.format(ranks=span(cls.ranks), dtypes=listed(cls.dtypes + cls.uncomputed_dtypes))

    @classmethod
    def error_of(cls, rule: Rule) -> str:
        if rule.level is Level.UNCOMPUTED:
            return "NotImplementedError"
        errors = {Cause.VALUE: cls.framework.value_error, Cause.DTYPE: cls.framework.dtype_error}
        return errors.get(rule.cause, "TypeError")

    def lower(self, x: Input) -> Plan:
        """The plan for an input that broke no rule."""
        axes = x.axes
        if len(axes) > 3:  # only global pooling and unpooling get here, and neither cares how a plane is folded
            size, out = math.prod(axis.size for axis in axes[:-2]), math.prod(axis.out for axis in axes[:-2])
            axes = (Axis(size, out) if Reduction.UNPOOL in self.reductions else Axis.whole(size), *axes[-2:])
        options: Json = {"reduction": self.reductions[0], "channels_last": x.dims.stop < len(x.shape)} | self.options(x)
        return Plan(dtype=np.dtype(x.dtype), input_shape=x.shape, output_shape=x.output_shape, axes=axes, **options)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Python asks this only for a parameter that is missing, or that `Review` has deleted as invalid."""
            if name in self.parameters():
                raise Unusable(name)
            return super().__getattr__(name)
