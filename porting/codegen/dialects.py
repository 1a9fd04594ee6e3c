"""How each Python framework writes the operations around a pooling call.

A template's fields are `{x}` and the arguments that `Operation` lists, as Python literals. Some have one more:

    PAD, PAD_EDGES   {flat_pads}   the counts in one tuple, from the last axis: (left, right, top, bottom)
    JOIN_EDGES       {parts}       the list to join: [x[:, :1], x, x[:, -1:]]
    TAKE, SLICE      {index}       the subscript: `:, :, ::2`
"""

from collections.abc import Mapping
from dataclasses import dataclass

from poolserve.porting.codegen.operations import Operation, check_operations
from poolserve.schemas.targets import CodeWriter


@dataclass(frozen=True, kw_only=True)
class Dialect:
    module: str  # what follows `import`
    templates: Mapping[Operation, str]
    index_table: str = "{name}"  # turns a NumPy array of positions into a tensor
    value_table: str = "{name}"  # turns a NumPy array into a tensor like `y`, which an earlier step has set
    zero_pad: str | None = None  # in place of the template for PAD, if the value is 0
    integer_transpose: str | None = None  # in place of the template for TRANSPOSE, if the tensor holds integers
    has_gradient: bool = True
    pads_by_size: bool = True  # whether a pad's counts may be worked out at run time
    pools_with_poolserve: bool = False  # whether operators are called through `poolserve.pool`
    layers_take_dtype: bool = False  # whether a layer must be told its input's dtype
    # For a port that works out sizes or indices: code that defines `pool` by a function `at_run_time`.
    layer_wrapper: str | None = None

    def __post_init__(self) -> None:
        check_operations(self.templates, self.has_gradient)


_USUAL_TEMPLATES = {
    Operation.SLICE: "{x}[{index}]",
    Operation.ABS: "abs({x})",
    Operation.IS_MAXIMUM: "({x} == {maximum})",
    Operation.NONZERO: "{x} != 0",
    Operation.SIZE: "{x}.shape[{axis}]",
    Operation.NOT_NEGATIVE: "max({x}, 0)",
}

_TORCH = Dialect(
    module="torch",
    templates={
        **_USUAL_TEMPLATES,
        Operation.CAST: "{x}.to(torch.{dtype})",
        Operation.TRANSPOSE: "{x}.permute{order}",
        Operation.RESHAPE: "{x}.reshape({shape})",
        Operation.UNSQUEEZE: "{x}.unsqueeze({axis})",
        Operation.SQUEEZE: "{x}.squeeze({axes})",
        Operation.PAD: "torch.nn.functional.pad({x}, {flat_pads}, value={value})",
        Operation.PAD_EDGES: 'torch.nn.functional.pad({x}, {flat_pads}, mode="replicate")',
        Operation.JOIN_EDGES: "torch.cat({parts}, {axis})",
        Operation.TAKE: "{x}[{index}]",
        Operation.CLIP: "{x}.clamp(min={low}).clamp(max={high})",
        Operation.WHERE: "torch.where({condition}, {x}, {otherwise})",
        Operation.ARANGE: "torch.arange({x}, device=x.device)",
        Operation.ONES_LIKE: "torch.ones_like({x})",
        Operation.MAX: "{x}.amax({axes}, keepdim={keepdims})",
        Operation.MEAN: "{x}.mean({axes}, keepdim={keepdims})",
        Operation.SUM: "{x}.sum({axes}, keepdim={keepdims})",
    },
    index_table="torch.as_tensor({name}, device=x.device)",
    value_table="y.new_tensor({name})",
    # torch's maximum of integers that are not contiguous counts cells in their own small dtype, and refuses many.
    integer_transpose="{x}.permute{order}.contiguous()",
)

_MINDSPORE = Dialect(
    module="mindspore",
    templates={
        **_USUAL_TEMPLATES,
        Operation.CAST: "{x}.astype(mindspore.{dtype})",
        Operation.TRANSPOSE: "{x}.permute{order}",
        Operation.RESHAPE: "{x}.reshape({shape})",
        Operation.UNSQUEEZE: "{x}.unsqueeze({axis})",
        Operation.SQUEEZE: "{x}.squeeze({axes})",
        Operation.PAD: "mindspore.ops.pad({x}, {flat_pads}, value={value})",
        Operation.JOIN_EDGES: "mindspore.ops.cat({parts}, {axis})",
        Operation.TAKE: "mindspore.ops.gather({x}, {cells}, {axis})",
        Operation.CLIP: "mindspore.ops.minimum(mindspore.ops.maximum({x}, {low}), {high})",
        Operation.WHERE: "mindspore.ops.where({condition}, {x}, {otherwise})",
        Operation.ARANGE: "mindspore.ops.arange({x})",
        Operation.ONES_LIKE: "mindspore.ops.ones_like({x})",
        Operation.MAX: "mindspore.ops.amax({x}, {axes}, {keepdims})",
        Operation.MEAN: "mindspore.ops.mean({x}, {axes}, {keepdims})",
        Operation.SUM: "mindspore.ops.sum({x}, {axes}, {keepdims})",
    },
    zero_pad="mindspore.ops.Pad({pads})({x})",  # unlike `ops.pad`, it exports to ONNX
    index_table="mindspore.Tensor({name})",
    value_table="mindspore.Tensor({name}, y.dtype)",
)

_TENSORFLOW = Dialect(
    module="tensorflow as tf",
    templates={
        **_USUAL_TEMPLATES,
        Operation.CAST: "tf.cast({x}, tf.{dtype})",
        Operation.TRANSPOSE: "tf.transpose({x}, {order})",
        Operation.RESHAPE: "tf.reshape({x}, {shape})",
        Operation.UNSQUEEZE: "tf.expand_dims({x}, {axis})",
        Operation.SQUEEZE: "tf.squeeze({x}, {axes})",
        Operation.PAD: "tf.pad({x}, {pads}, constant_values={value})",
        Operation.JOIN_EDGES: "tf.concat({parts}, {axis})",
        Operation.TAKE: "tf.gather({x}, {cells}, axis={axis})",
        Operation.CLIP: "tf.minimum(tf.maximum({x}, {low}), {high})",
        Operation.WHERE: "tf.where({condition}, {x}, {otherwise})",
        Operation.ARANGE: "tf.range({x})",
        Operation.ONES_LIKE: "tf.ones_like({x})",
        Operation.MAX: "tf.reduce_max({x}, {axes}, keepdims={keepdims})",
        Operation.MEAN: "tf.reduce_mean({x}, {axes}, keepdims={keepdims})",
        Operation.SUM: "tf.reduce_sum({x}, {axes}, keepdims={keepdims})",
        Operation.SIZE: "tf.shape({x}, tf.int64)[{axis}]",
        Operation.NOT_NEGATIVE: "tf.maximum({x}, 0)",
    },
)

_KERAS_LAYER = '''class Pool(keras.layers.Layer):
    """Sizes and indices are worked out in a layer, as a `keras.Input` has no values yet."""

    def call(self, x):
        return at_run_time(x)


pool = Pool(autocast=False)'''

_KERAS = Dialect(
    module="keras",
    templates={
        **_USUAL_TEMPLATES,
        Operation.CAST: 'keras.ops.cast({x}, "{dtype}")',
        Operation.TRANSPOSE: "keras.ops.transpose({x}, {order})",
        Operation.RESHAPE: "keras.ops.reshape({x}, {shape})",
        Operation.UNSQUEEZE: "keras.ops.expand_dims({x}, {axis})",
        Operation.SQUEEZE: "keras.ops.squeeze({x}, {axes})",
        Operation.PAD: "keras.ops.pad({x}, {pads}, constant_values={value})",
        Operation.JOIN_EDGES: "keras.ops.concatenate({parts}, {axis})",
        Operation.TAKE: "keras.ops.take({x}, {cells}, axis={axis})",
        Operation.CLIP: "keras.ops.minimum(keras.ops.maximum({x}, {low}), {high})",
        Operation.WHERE: "keras.ops.where({condition}, {x}, {otherwise})",
        Operation.ARANGE: 'keras.ops.arange({x}, dtype="int64")',
        Operation.ONES_LIKE: "keras.ops.ones_like({x})",
        Operation.MAX: "keras.ops.max({x}, {axes}, keepdims={keepdims})",
        Operation.MEAN: "keras.ops.mean({x}, {axes}, keepdims={keepdims})",
        Operation.SUM: "keras.ops.sum({x}, {axes}, keepdims={keepdims})",
        Operation.SIZE: 'keras.ops.cast(keras.ops.shape({x})[{axis}], "int64")',
        Operation.NOT_NEGATIVE: "keras.ops.maximum({x}, 0)",
        Operation.IS_MAXIMUM: "keras.ops.equal({x}, {maximum})",
        Operation.NONZERO: "keras.ops.not_equal({x}, 0)",
    },
    value_table="keras.ops.convert_to_tensor({name}, y.dtype)",
    pads_by_size=False,  # after such a pad, Keras would no longer know the number of channels
    layers_take_dtype=True,
    layer_wrapper=_KERAS_LAYER,
)

_NUMPY = Dialect(
    module="poolserve",
    templates={
        **_USUAL_TEMPLATES,
        Operation.CAST: '{x}.astype("{dtype}")',
        Operation.TRANSPOSE: "{x}.transpose{order}",
        Operation.RESHAPE: "{x}.reshape({shape})",
        Operation.UNSQUEEZE: "np.expand_dims({x}, {axis})",
        Operation.SQUEEZE: "{x}.squeeze({axes})",
        Operation.PAD: "np.pad({x}, {pads}, constant_values={value})",
        Operation.JOIN_EDGES: "np.concatenate({parts}, {axis})",
        Operation.TAKE: "{x}.take({cells}, axis={axis})",
        Operation.CLIP: "np.clip({x}, {low}, {high})",
        Operation.WHERE: "np.where({condition}, {x}, {otherwise})",
        Operation.ARANGE: "np.arange({x})",
        Operation.ONES_LIKE: "np.ones_like({x})",
        Operation.MAX: "{x}.max({axes}, keepdims={keepdims})",
        Operation.MEAN: "{x}.mean({axes}, keepdims={keepdims})",
        Operation.SUM: "{x}.sum({axes}, keepdims={keepdims})",
    },
    value_table="{name}.astype(y.dtype)",
    has_gradient=False,
    pools_with_poolserve=True,
)

DIALECTS = {
    CodeWriter.TORCH: _TORCH,
    CodeWriter.MINDSPORE: _MINDSPORE,
    CodeWriter.TENSORFLOW: _TENSORFLOW,
    CodeWriter.KERAS: _KERAS,
    CodeWriter.NUMPY: _NUMPY,
}
