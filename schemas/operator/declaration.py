"""What an operator declares: its parameters, its rules, and how valid parameters become a plan.

A `Declaration` is a Pydantic model, and an instance holds one call's parameters. But it is `Review` that checks them,
and a review's instance does not pass through Pydantic's validation: see "Parameters under review" below.
"""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypedDict, cast

import numpy as np
from pydantic import ConfigDict

from poolserve.kernels.dtypes import NUMPY_FLOATS
from poolserve.kernels.plan import Axis, Divisor, Indexing, Norm, Plan, Reduction, Shape
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, WindowLimit, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Json, Kind, like, span
from poolserve.schemas.operator.rules import Cause, DeferredModel, Level, Rule, Unusable, listed

Rules = tuple[Rule, ...]
Roundings = tuple[Rounding | None, ...]  # None stands for windows that need no kernel: global and adaptive ones
WindowField = Literal["kernel", "stride", "dilation", "before", "after", "out"]


class Framework(NamedTuple):
    """What the operators of one framework have in common."""

    name: str
    prefix: str  # starts the ids of its rules
    source: str  # the address of an operator's document, in which `{name}` or its `{last}` part is filled in
    build: str  # the "usual build": the release, on the CPU, that notes describe
    value_error: str = "ValueError"  # what it raises for a wrong value
    dtype_error: str = "TypeError"  # what it raises for a wrong dtype
    keywords_only: bool = False  # its parameters have no order, as the attributes of a graph's node have none
    # Set this if the operators repeat another framework's short names, so that `MaxPool` keeps its one meaning.
    needs_full_name: bool = False
    imported_as: tuple[tuple[str, str], ...] = ()  # what people write for its modules, each with the module's name

    def not_exported(self, what: str) -> str:
        """Return the message that the framework's exporter fails on something."""
        return f"{self.build} cannot export {what} to an ONNX model that works"


class OtherName(NamedTuple):
    """A further full name of an operator, such as that of the function which does what a layer does."""

    name: str
    is_function: bool = False
    argument_order: tuple[str, ...] | None = None  # None is the order of the model's fields


class Ties(Enum):
    """Where a maximum's gradient goes when several cells of a window are equal."""

    FIRST = "to the first of equal cells"
    EACH = "in full to each of equal cells"
    SHARED = "in even shares to equal cells"
    ANY = "to any one of equal cells"


class Example(NamedTuple):
    """A small valid call, which the documents and the playground show."""

    params: Json
    shape: Shape
    dtype: str = "float32"
    operands: Mapping[str, list[int]] = {}  # the cells of each further tensor, in C order


class WindowSpec(NamedTuple):
    """The pooling that translation asks an operator to spell in its own parameters."""

    reduction: Reduction
    windows: Sequence[Sliding | Adaptive]
    channels_last: bool = False
    divisor: Divisor | int = Divisor.PADDED
    power: float = 1
    indexing: Indexing | None = None
    output_shape: Shape | None = None  # of unpooling, if the windows do not give it

    @property
    def rounding(self) -> Rounding | None:
        """The rounding that all axes share, or None for global and adaptive windows."""
        first = self.windows[0]
        return first.rounding if isinstance(first, Sliding) else None

    def per_axis(self, field: WindowField) -> list[int]:
        """Return one field of the windows, for each axis."""
        return [getattr(window, field) for window in self.windows]

    def packed(self, field: WindowField) -> int | list[int]:
        """Return one field of the windows, as one number if all axes agree: 2 for [2, 2], but [2, 3] as it is."""
        return like(0, self.per_axis(field))


class PlanOptions(TypedDict, total=False):
    """The fields of a `Plan` that an operator may set, beside its reduction and its geometry."""

    divisor: Divisor | int
    norm: Norm
    indexing: Indexing
    empty_maximum: float
    through_float16: bool


class Parameter(NamedTuple):
    kind: Kind
    rules: Rules  # those that read no other parameter


class Declaration(DeferredModel):
    """All that an operator states about itself.

    A subclass declares each parameter as a field annotated with a `Kind`, sets the class variables, and overrides
    `windows`. `named` then makes an operator of it. In the methods, `x` is the call's input.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    # How it is found and shown.
    name: ClassVar[str]
    short_name: ClassVar[str]  # without its modules; for an operator of ONNX, the type of its node
    framework: ClassVar[Framework]
    source: ClassVar[str]  # the address of its document
    summary: ClassVar[str]
    example: ClassVar[Example]
    in_menu: ClassVar[bool] = True  # whether lists and menus show it; if not, it is still found by its name
    other_names: ClassVar[tuple[OtherName, ...]] = ()

    # How it is called.
    is_function: ClassVar[bool] = False  # a function takes its tensors first, and a layer is made without them
    argument_order: ClassVar[tuple[str, ...] | None] = None  # None is the order of the fields
    operands: ClassVar[tuple[str, ...]] = ()  # the tensors that it takes beside the input
    call_parameters: ClassVar[tuple[str, ...]] = ()  # those that a layer takes with its input, and not when it is made

    # What it takes and computes.
    reductions: ClassVar[tuple[Reduction, ...]]  # with more than one, override `reduction`
    rank: ClassVar[int] = 0  # the number of pooled axes; 0 is all that follow the batch and the channels
    ranks: ClassVar[Sequence[int]]  # those that the input may have
    dtypes: ClassVar[tuple[str, ...]] = NUMPY_FLOATS
    uncomputed_dtypes: ClassVar[tuple[str, ...]] = ()  # those that the framework takes too, and poolserve does not

    # Its rules, beyond those that each parameter's kind brings and those that every input must keep.
    rules: ClassVar[Rules] = ()  # they run in this order
    build_rules: ClassVar[Rules] = ()  # those that report what `cpu_dtypes` and `takes_empty_batch` say; they run last
    source_rules: ClassVar[Rules] = ()  # those that only the source of a translation must keep

    # What translation needs to know to write a call of it.
    always_spelled: ClassVar[tuple[str, ...]] = ()  # parameters that are written even if they have their default
    roundings: ClassVar[Roundings] = (None,)  # those that it can spell, the most natural first
    has_channels_last: ClassVar[bool] = False
    largest_window: ClassVar[WindowLimit | None] = None  # a larger kernel or stride is split into steps
    widest: ClassVar[int | None] = None  # a port that holds at any size does so only up to this width

    @classmethod
    def named(cls, name: str, **class_variables: object) -> type[Self]:
        """Return a subclass that is the operator with this name, and that has these class variables."""
        short_name = name.rpartition(".")[2]
        namespace = {
            "name": name,
            "short_name": short_name,
            "source": cls.framework.source.format(name=name, last=short_name),
            "__module__": cls.__module__,
            **class_variables,
        }
        return type(name.replace(".", "_"), (cls,), namespace)

    @classmethod
    @cache
    def parameters(cls) -> dict[str, Parameter]:
        """Return each field's kind and rules, in the order of the fields."""
        parameters = {}
        for name, field in cls.model_fields.items():
            kind = field.metadata[0]
            parameters[name] = Parameter(kind, tuple(kind.rules(name, cls.rank)))
        return parameters

    @classmethod
    @cache
    def defaults(cls) -> Json:
        """Return the default of each parameter that has one."""
        return {name: field.default for name, field in cls.model_fields.items() if not field.is_required()}

    def parameter(self, name: str, otherwise: object = None) -> Any:
        """Return a parameter's value, or `otherwise` if this operator lacks it. Code that a family shares uses this."""
        if name in self.parameters():
            return getattr(self, name)
        return otherwise

    # Parameters under review.
    #
    # A review starts from an instance that holds whatever the user gave, and discards each value that proves to be
    # unusable. Reading a discarded or missing parameter raises `Unusable`, upon which the review skips the rule that
    # read it. So rules and methods may trust every value that they read. With `kernel_size="big"`, the user is told
    # about its type, and the rule that compares `padding` with `kernel_size` is skipped.

    @classmethod
    def unchecked(cls, params: Mapping[str, object]) -> Self:
        """Return an instance with these values and the defaults of the other parameters, without any validation."""
        instance = cls._with_defaults().model_copy(update=params)  # several times quicker than `model_construct`
        return cast(Self, instance)

    @classmethod
    @cache
    def _with_defaults(cls) -> "Declaration":
        return cls.model_construct()

    def discard(self, name: str) -> None:
        """Remove a parameter's value, so that reading it raises `Unusable`."""
        del self.__dict__[name]

    def if_usable(self, name: str, otherwise: object = None) -> Any:
        """Return a parameter's value, or `otherwise` if there is none. A rule that reads it so is never skipped."""
        return self.__dict__.get(name, otherwise)

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt attribute

        def __getattr__(self, name: str) -> Any:
            """Raise `Unusable` for a missing or discarded parameter. Python calls this only if it finds no value."""
            if name in self.parameters():
                raise Unusable(name)
            return super().__getattr__(name)

    # From parameters to a plan.

    @property
    def reduction(self) -> Reduction:
        """What this call takes of each window."""
        return self.reductions[0]

    def dims(self, ndim: int) -> range:
        """Return the pooled axes of an input that has `ndim` axes."""
        if self.rank:
            return range(ndim - self.rank, ndim)
        return range(2, ndim)

    def windows(self, x: Input) -> Sequence[Windows]:
        """Return how the windows lie along each pooled axis."""
        raise NotImplementedError

    def keeps_pooled_axes(self) -> bool:
        """Return whether the output has the pooled axes. Only global pooling can drop them."""
        return True

    def options(self, x: Input) -> PlanOptions:
        """Return the plan's fields that the reduction and the windows do not give."""
        return {}

    def output_dtype(self, x: Input) -> str:
        """Return the output's dtype. It differs from the input's only for dtypes that poolserve does not compute."""
        return x.dtype

    def lower(self, x: Input) -> Plan:
        """Return the plan of a call that broke no rule."""
        axes = x.axes
        if len(axes) > 3:
            axes = self._fold_to_three(axes)
        return Plan(
            reduction=self.reduction,
            dtype=np.dtype(x.dtype),
            input_shape=x.shape,
            output_shape=x.output_shape,
            axes=axes,
            channels_last=x.channels_last,
            **self.options(x),
        )

    def _fold_to_three(self, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        """Merge the leading axes, as kernels take at most three: sizes 2, 3, 4, 5 become 6, 4, 5.

        Only global pooling and unpooling get here, and neither depends on how a plane's cells are split into axes.
        """
        leading = axes[:-2]
        size = math.prod(axis.size for axis in leading)
        if self.reduction is Reduction.UNPOOL:
            merged = Axis(size, math.prod(axis.out for axis in leading))
        else:
            merged = Axis.whole(size)
        return merged, *axes[-2:]

    # From windows back to parameters.

    @classmethod
    def can_be_adaptive(cls) -> bool:
        """Return whether a port may call it with windows that need no kernel: global or adaptive ones."""
        return None in cls.roundings

    @classmethod
    def is_only_adaptive(cls) -> bool:
        """Return whether it has global or adaptive windows, and no sliding ones."""
        return cls.roundings == (None,)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        """Return the parameters that come nearest to this pooling. Translation lowers them to see if they match."""
        return {}

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        """Return the parameter to blame for an empty output, and the value that gives these kernel sizes."""
        raise NotImplementedError

    # What the framework's usual build does with a valid call.

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        """Return the dtypes in which it has a kernel. To override this, put `dtype_missing_on_cpu` in `build_rules`."""
        return self.dtypes + self.uncomputed_dtypes

    def takes_empty_batch(self, x: Input) -> bool:
        """Return whether it takes a batch of 0. To override this, put `empty_batch_refused` in `build_rules`."""
        return True

    def keeps_non_finite(self, x: Input) -> bool:
        """Return whether it passes NaN and -inf on to the output."""
        return True

    def ties(self, x: Input) -> Ties:
        """Return where it sends a maximum's gradient."""
        return Ties.FIRST

    def export_obstacle(self, x: Input) -> str | None:
        """Return why the framework's own exporter fails on this call, if it is known to."""
        return None

    def empty_value(self, x: Input) -> float | None:
        """Return its value for a window that holds no input cell, if that is known to be poolserve's value too."""
        return None

    # A rule as users see it. Operators share rules, so these depend on the operator.

    @classmethod
    def id_of(cls, rule: Rule) -> str:
        """Return a rule's public id, such as `torch.input-rank`. What only poolserve lacks starts with `poolserve`."""
        if rule.level is Level.UNCOMPUTED:
            return f"poolserve.{rule.name}"
        return f"{cls.framework.prefix}.{rule.name}"

    @classmethod
    def text_of(cls, rule: Rule) -> str:
        """Return a rule's description, with this operator's `{ranks}` and `{dtypes}` filled in."""
        return rule.text.format(ranks=span(cls.ranks), dtypes=listed(cls.dtypes + cls.uncomputed_dtypes))

    @classmethod
    def error_of(cls, rule: Rule) -> str:
        """Return the name of the exception that the framework raises for a broken rule."""
        if rule.level is Level.UNCOMPUTED:
            return "NotImplementedError"
        if rule.cause is Cause.VALUE:
            return cls.framework.value_error
        if rule.cause is Cause.DTYPE:
            return cls.framework.dtype_error
        return "TypeError"


# Pydantic has now noted which names are class variables. It would still evaluate their annotations again for each of
# its many subclasses, which would slow the start of every command.
Declaration.__annotations__.clear()
