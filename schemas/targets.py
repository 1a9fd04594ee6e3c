"""What a layer can be ported to. Each target is one record, and other code asks its fields, never its name.

To add a target, add its record to `TARGETS`. This one takes ONNX's own operators, in fewer opsets:

    Target("acme", operators_of(onnx.ONNX), CodeWriter.ONNX, reads=ModelFormat.ONNX, opsets=range(11, 20))

A target with limits has operators of its own, whose rules state them. For kernels of at most 7 and no `ceil_mode`:

1. Write `schemas/frameworks/acme.py` with the parts in `onnx_limits.py`. `ascend_onnx.py` is a longer example.

       ACME = onnx_toolchain("Acme", "acme")
       LIMITS = (kernel_at_most(7), left_out("ceil_mode", vendor="Acme"))
       OPERATORS = [
           limited(ACME, onnx.MaxPool, LIMITS, largest_window=WindowLimit(kernel=7)),
           limited(ACME, onnx.GlobalAveragePool),
       ]

   The rules refuse a call. `largest_window` lets a port replace a larger window by a chain of small ones.
2. Add the file's name to `_FILES` in `schemas/__init__.py`.
3. Add the record here, with `operators_of(acme.ACME)`. Read through `Quirk` for any that apply.
4. Give each new rule a row in `tests/schemas/boundaries.py`.
5. Run `python -m tests.schemas.rule_table`, which writes `docs/reference.md`.
6. Put the new number of operators in `README.md`, and describe the target in `docs/porting.md`.
"""

import itertools
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

from poolserve.kernels.plan import Reduction
from poolserve.schemas import MENU
from poolserve.schemas.frameworks import ascend, ascend_onnx, keras, mindspore, mint, onnx, tensorflow, torch
from poolserve.schemas.names import UnknownOperator, find_operator
from poolserve.schemas.operator.declaration import Framework
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import listed


class CodeWriter(Enum):
    """The language of a port's code."""

    TORCH = auto()
    MINDSPORE = auto()
    TENSORFLOW = auto()
    KERAS = auto()
    NUMPY = auto()
    ONNX = auto()
    ASCEND_ONNX = auto()  # only the nodes and dtypes that Ascend's converter lists

    @property
    def writes_onnx(self) -> bool:
        return self in (CodeWriter.ONNX, CodeWriter.ASCEND_ONNX)

    @property
    def has_gradient(self) -> bool:
        """Whether its code may be trained."""
        return not self.writes_onnx and self is not CodeWriter.NUMPY

    @property
    def reduce_drops_nan(self) -> bool:
        """Whether its maximum over whole axes may ignore a NaN."""
        return self.writes_onnx or self is CodeWriter.MINDSPORE


class ModelFormat(Enum):
    """A form in which whole models come."""

    ONNX = auto()
    TORCH_MODULE = auto()


class Quirk(Enum):
    """What a target does otherwise than its writer and its operators' rules can say."""

    NO_GRADIENT = auto()  # its ports promise no gradient, although other code of its writer may be trained
    IS_ONNX_RUNTIME = auto()  # so the installed runtime has the last word on which nodes and opsets it takes
    REFUSES_UNREAD_OUTPUT = auto()  # a node may not list a second output, even if nothing reads that
    EMPTY_WINDOW_UNDEFINED = auto()  # nobody knows what it gives for a window that holds no cell
    PREFERS_FIXED_SIZES = auto()  # a port should be tied to the given size, and not work sizes out at run time
    EXPORTS_ONLY_ZERO_PADS = auto()  # its exporter to ONNX gets a pad of any other number wrong
    EXPORTS_ONLY_CONSTANT_POSITIONS = auto()  # its exporter to ONNX cannot gather at positions that are worked out


@dataclass(frozen=True)
class MissingOperator:
    """One of a target's operators, and the opsets in which the target lacks it."""

    name: str
    opsets: range


@dataclass(frozen=True)
class OpsetAddition:
    """Parameters and dtypes that one of ONNX's operators gained in an opset."""

    node: type[onnx.Node]  # the class from which each target's operator for this node is made
    opset: int
    params: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()


# Those after opset 10. A target whose newest opset is older gets ports that do without them.
_OPSET_ADDITIONS = (
    OpsetAddition(onnx.MaxPool, 12, dtypes=("int8", "uint8")),
    OpsetAddition(onnx.LpPool, 18, params=("ceil_mode", "dilations")),
    OpsetAddition(onnx.AveragePool, 19, params=("dilations",)),
)


@dataclass(frozen=True)
class LowPrecision:
    """The operators whose CPU builds compute in less precision than poolserve. A comparison allows for that."""

    sum_in_16_bits: tuple[type[Operator], ...] = ()  # they sum float16 and bfloat16 in that dtype
    sum_in_float32: tuple[type[Operator], ...] = ()  # even for a float64 input
    round_each_step: tuple[type[Operator], ...] = ()  # a 16-bit norm's powers, their mean and its root


@dataclass(frozen=True)
class Target:
    """A framework or toolchain that layers can be ported to."""

    name: str
    operators: tuple[type[Operator], ...]  # those that a port may call
    writer: CodeWriter
    reads: ModelFormat | None = None  # a model in this format can go to the target as it is, if no layer is refused
    opsets: range | None = None  # those of ONNX that it takes; the newest is at least 10
    quirks: frozenset[Quirk] = frozenset()
    low_precision: LowPrecision = LowPrecision()
    missing_operators: tuple[MissingOperator, ...] = ()
    other_names: tuple[str, ...] = ()  # in lower case, as `find_target` ignores case
    # Whether a port may use whatever suits it best: a reduction with no pooling call, or sums in place of a norm's
    # operator. If not, the point is to call these very operators, and the lists of frameworks leave the target out.
    is_framework: bool = True

    @property
    def framework(self) -> Framework:
        return self.operators[0].framework

    @property
    def reductions(self) -> tuple[Reduction, ...]:
        """What its operators compute, in their order."""
        of_each_operator = (operator.reductions for operator in self.operators)
        return tuple(dict.fromkeys(itertools.chain.from_iterable(of_each_operator)))

    @property
    def has_gradient(self) -> bool:
        """Whether its ports may be trained."""
        return self.writer.has_gradient and Quirk.NO_GRADIENT not in self.quirks

    def takes_dtype(self, dtype: str) -> bool:
        """Return whether any of its operators takes the dtype."""
        return any(dtype in operator.dtypes for operator in self.operators)

    def is_too_new(self, operator: type[Operator], params: Json, dtype: str) -> bool:
        """Return whether a call needs an opset after the target's newest."""
        if self.opsets is None:
            return False
        for addition in _OPSET_ADDITIONS:
            is_lacking = addition.opset > self.opsets[-1] and issubclass(operator, addition.node)
            if is_lacking and (dtype in addition.dtypes or any(name in params for name in addition.params)):
                return True
        return False

    def in_opset(self, opset: int) -> "Target":
        """Return this target with only the operators that it has in a model of this opset."""
        missing = self._missing_in(opset)
        return replace(self, operators=tuple(model for model in self.operators if model.name not in missing))

    def newest_opset_with(self, operator_names: Collection[str]) -> int:
        """Return the newest of its opsets in which it has all of these operators."""
        assert self.opsets, "a target that is written as ONNX states its opsets"
        return max(opset for opset in self.opsets if self._missing_in(opset).isdisjoint(operator_names))

    def _missing_in(self, opset: int) -> set[str]:
        return {operator.name for operator in self.missing_operators if opset in operator.opsets}

    def narrowed(self, name: str, operators: tuple[type[Operator], ...]) -> "Target":
        """Return this target with only some of its operators. It then reads no model."""
        return replace(self, name=name, operators=operators, reads=None, other_names=(), is_framework=False)


def operators_of(framework: Framework) -> tuple[type[Operator], ...]:
    """Return the operators of a framework that menus show."""
    return tuple(model for model in MENU.values() if model.framework.prefix == framework.prefix)


def _in_each_rank(*patterns: str) -> tuple[type[Operator], ...]:
    """Return the operators for one, two and three axes, from names such as `torch.nn.LPPool{}d`."""
    return tuple(find_operator(pattern.format(rank)) for pattern, rank in itertools.product(patterns, (1, 2, 3)))


_MINDSPORE_NORMS = (find_operator("mindspore.nn.LPPool1d"), find_operator("mindspore.nn.LPPool2d"))

TARGETS = (
    Target(
        "torch",
        operators_of(torch.TORCH),
        CodeWriter.TORCH,
        low_precision=LowPrecision(
            sum_in_16_bits=(find_operator("torch.nn.AdaptiveAvgPool3d"),),
            round_each_step=_in_each_rank("torch.nn.LPPool{}d"),
        ),
        other_names=("pytorch",),
    ),
    Target(
        "mindspore",
        operators_of(mindspore.MINDSPORE),
        CodeWriter.MINDSPORE,
        quirks=frozenset({Quirk.EXPORTS_ONLY_ZERO_PADS, Quirk.EXPORTS_ONLY_CONSTANT_POSITIONS}),
        low_precision=LowPrecision(
            sum_in_float32=(*_in_each_rank("mindspore.nn.AvgPool{}d"), *_MINDSPORE_NORMS),
            round_each_step=_MINDSPORE_NORMS,
        ),
    ),
    Target(
        "tf",
        operators_of(tensorflow.TENSORFLOW),
        CodeWriter.TENSORFLOW,
        low_precision=LowPrecision(
            sum_in_16_bits=(find_operator("tf.nn.avg_pool"), *_in_each_rank("tf.nn.avg_pool{}d"))
        ),
        other_names=("tensorflow",),
    ),
    Target(
        "keras",
        operators_of(keras.KERAS),
        CodeWriter.KERAS,
        low_precision=LowPrecision(
            sum_in_16_bits=_in_each_rank("keras.layers.AveragePooling{}D", "keras.layers.AdaptiveAveragePooling{}D")
        ),
        other_names=("tf.keras",),
    ),
    Target(
        "onnx",
        operators_of(onnx.ONNX),
        CodeWriter.ONNX,
        reads=ModelFormat.ONNX,
        opsets=range(7, onnx.NEWEST_OPSET + 1),
        quirks=frozenset({Quirk.IS_ONNX_RUNTIME}),
        missing_operators=(MissingOperator("onnx.GlobalLpPool", range(onnx.LAST_GLOBAL_LP_OPSET + 1, sys.maxsize)),),
    ),
    Target(
        "ascend.onnx",
        operators_of(ascend_onnx.ASCEND_ONNX),
        CodeWriter.ASCEND_ONNX,
        reads=ModelFormat.ONNX,
        opsets=ascend_onnx.OPSETS,
        quirks=frozenset(
            {
                Quirk.REFUSES_UNREAD_OUTPUT,
                Quirk.EMPTY_WINDOW_UNDEFINED,
                Quirk.PREFERS_FIXED_SIZES,
            }
        ),
        missing_operators=(MissingOperator("ascend.onnx.LpPool", range(11)),),
    ),
    Target(
        "mindspore.mint",
        operators_of(mint.MINT),
        CodeWriter.MINDSPORE,
        quirks=frozenset({Quirk.NO_GRADIENT}),
        is_framework=False,
    ),
    Target(
        "ascend.Pooling",
        operators_of(ascend.ASCEND),
        CodeWriter.NUMPY,
        other_names=("ascend",),
        is_framework=False,
    ),
)
FRAMEWORKS = tuple(target.name for target in TARGETS if target.is_framework)


def targets_that_read(model_format: ModelFormat) -> list[str]:
    """Return the names of the targets to which a model in this format can go as it is."""
    return [target.name for target in TARGETS if target.reads is model_format]


def find_target(name: str) -> Target:
    """Return the target that a name stands for, or raise `UnknownOperator`.

    The name is a target's, an operator's, or the start of several operators' names, such as `mindspore.mint`.
    """
    word = name.lower()
    for target in TARGETS:
        if word == target.name.lower() or word in target.other_names:
            return target
    operators = tuple(model for model in MENU.values() if model.name.startswith(f"{word}."))
    if operators:
        return _home_of(operators[0]).narrowed(word, operators)
    try:
        model = find_operator(name)
    except UnknownOperator as error:
        raise UnknownOperator(f"{error}. A target may also be {listed(FRAMEWORKS)}") from None
    return _home_of(model).narrowed(model.name, (model,))


def _home_of(model: type[Operator]) -> Target:
    """Return the first target with the operator's framework. Later ones only borrow its operators."""
    return next(target for target in TARGETS if target.framework.prefix == model.framework.prefix)


def low_precision_of(model: type[Operator]) -> LowPrecision:
    """Return what the operator's own target says about operators that compute in low precision."""
    return _home_of(model).low_precision
