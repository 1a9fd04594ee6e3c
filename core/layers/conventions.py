"""How each framework's layers are written, printed and held in memory.

Each framework is one `Conventions` record. The other modules ask its fields, and never the framework's name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from poolserve.core.layers import mindspore_cells
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json

# The methods in which a layer computes. Calling one applies the layer, and overriding one changes what it computes.
COMPUTING_METHODS = frozenset({"forward", "call", "construct", "__call__"})
# The keywords by which a call may be given its tensors.
TENSOR_KEYWORDS = frozenset({"x", "input", "inputs", "input_x", "value", "indices"})
# Prints show these strings without their quotes, so they are not taken for variables.
UNQUOTED_WORDS = frozenset({"VALID", "SAME", "PAD", "NCHW", "NHWC"})


class OlderOrder(NamedTuple):
    """The positional arguments of an earlier release, which people still write."""

    names: tuple[str, ...]
    string_position: int  # where today's order has a string, and this one does not


class HidingWord(NamedTuple):
    """A word in a print that shows that another option was set, without showing its value."""

    keyword: str
    word: str
    hidden_option: str
    advice: str  # with `{name}` for the operator


class PrintStyle(NamedTuple):
    """What `print(layer)` shows, for the layers of which it shows only some options."""

    keywords: tuple[str, ...]  # all that it shows, in order
    complete_for: tuple[str, ...] = ()  # how the names start of the classes that show more
    hiding_word: HidingWord | None = None
    # If the print has this keyword and is of a 1-D layer, it shows `kernel_size=3` as `(1, 3)`.
    adds_axis_with: str | None = None


class LiveClasses(NamedTuple):
    """A group of a framework's classes, and how to read an object of one."""

    defined_in: str  # the start of the module that defines them
    offered_by: str  # the module in their operators' names
    read_options: Callable[[Any, type[Operator]], Json]
    suffix: str = ""  # what the classes' names have at the end, and the operators' names lack


@dataclass(frozen=True)
class Conventions:
    """The defaults describe a framework in which a call's arguments are its parameters, and nothing else."""

    ignored_keywords: frozenset[str] = frozenset()  # a layer may be made with these, which are not parameters
    dtype_note: str | None = None  # what is left out if a layer is made with a `dtype`
    idle_keywords: frozenset[str] = frozenset()  # a layer may be applied with these, to no effect
    idle_if_none: frozenset[str] = frozenset()  # these have no effect if they are None
    older_orders: Mapping[str, OlderOrder] = field(default_factory=dict)  # by the operator's name
    print_style: PrintStyle | None = None
    live_classes: tuple[LiveClasses, ...] = ()  # the first that fits a class holds


def _attributes(layer: Any, model: type[Operator]) -> Json:
    return dict(vars(layer))


def _keras_config(layer: Any, model: type[Operator]) -> Json:
    return dict(layer.get_config())


def _primitive_arguments(primitive: Any, model: type[Operator]) -> Json:
    return dict(vars(primitive)["init_attrs"])


_TORCH = Conventions(
    print_style=PrintStyle(("kernel_size", "stride", "padding"), complete_for=("MaxPool",)),
    live_classes=(LiveClasses("torch.nn.", "torch.nn", _attributes),),
)
_MINDSPORE = Conventions(
    older_orders={
        "mindspore.nn.MaxPool3d": OlderOrder(
            ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode"),
            string_position=2,  # `pad_mode`
        )
    },
    print_style=PrintStyle(
        ("kernel_size", "stride", "pad_mode"),
        hiding_word=HidingWord(
            "pad_mode",
            "PAD",
            hidden_option="padding",
            advice="MindSpore does not print a layer's padding and its other options;"
            " write the call, such as {name}(3, 2, 'pad', padding=1)",
        ),
        adds_axis_with="pad_mode",
    ),
    live_classes=(
        LiveClasses("mindspore.mint.", "mindspore.mint.nn", _attributes, suffix="Ext"),
        LiveClasses("mindspore.mint.", "mindspore.mint.nn", _attributes),
        LiveClasses("mindspore.nn.", "mindspore.mint.nn", _attributes, suffix="Ext"),
        LiveClasses("mindspore.nn.", "mindspore.nn", mindspore_cells.read_options),
        LiveClasses("mindspore.ops.", "mindspore.ops", _primitive_arguments, suffix="Ext"),
        LiveClasses("mindspore.ops.", "mindspore.ops", _primitive_arguments),
    ),
)
_TENSORFLOW = Conventions(ignored_keywords=frozenset({"name", "dtype", "trainable", "input_shape"}))
_KERAS = Conventions(
    ignored_keywords=_TENSORFLOW.ignored_keywords,
    dtype_note="the dtype that Keras would cast the input to",
    idle_keywords=frozenset({"training"}),
    idle_if_none=frozenset({"mask"}),
    live_classes=(
        LiveClasses("keras.", "keras.layers", _keras_config),
        LiveClasses("tf_keras.", "keras.layers", _keras_config),
    ),
)
_PLAIN = Conventions()

# By `Framework.prefix`.
CONVENTIONS = {"torch": _TORCH, "mindspore": _MINDSPORE, "tf": _TENSORFLOW, "keras": _KERAS}


def conventions_of(model: type[Operator]) -> Conventions:
    """Return the conventions of an operator's framework."""
    return CONVENTIONS.get(model.framework.prefix, _PLAIN)
