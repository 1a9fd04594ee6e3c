"""How each Python framework spells the operations around a pooling call."""

from typing import NamedTuple

from poolserve.schemas.targets import CodeWriter


class Dialect(NamedTuple):
    """Format strings. `x` is the tensor, `flat_pads` runs from the last axis, and `index` is a subscript."""

    module: str
    cast: str
    transpose: str
    reshape: str
    unsqueeze: str
    squeeze: str
    pad: str
    join_edges: str
    take: str
    clip: str
    where: str
    arange: str
    ones_like: str
    max: str
    mean: str
    sum: str
    index_table: str = "{name}"
    table: str = "{name}"
    size: str = "{x}.shape[{axis}]"
    not_negative: str = "max({x}, 0)"  # of a size
    slice: str = "{x}[{index}]"
    is_maximum: str = "({x} == {other})"
    nonzero: str = "{x} != 0"
    pad_edges: str = ""
    pad_zeros: str = ""  # in place of `pad`
    abs: str = "abs({x})"
    integer_transpose: str = ""  # what must follow a transpose of integers
    pads_by_size: bool = True  # whether a pad's counts may be worked out at run time
    layer_dtype: bool = False  # whether a layer must be told its input's dtype
    counting_pool: str = ""  # defines `pool` by a function `at_run_time`, which works out sizes or indices


_TORCH = Dialect(
    "torch",
    cast="{x}.to(torch.{dtype})",
    transpose="{x}.permute{order}",
    reshape="{x}.reshape({shape})",
    unsqueeze="{x}.unsqueeze({axis})",
    squeeze="{x}.squeeze({axes})",
    pad="torch.nn.functional.pad({x}, {flat_pads}, value={value})",
    pad_edges='torch.nn.functional.pad({x}, {flat_pads}, mode="replicate")',
    join_edges="torch.cat({parts}, {axis})",
    take="{x}[{index}]",
    clip="{x}.clamp(min={low}).clamp(max={high})",
    where="torch.where({condition}, {x}, {otherwise})",
    arange="torch.arange({x}, device=x.device)",
    ones_like="torch.ones_like({x})",
    max="{x}.amax({axes}, keepdim={keepdims})",
    mean="{x}.mean({axes}, keepdim={keepdims})",
    sum="{x}.sum({axes}, keepdim={keepdims})",
    index_table="torch.as_tensor({name}, device=x.device)",
    table="y.new_tensor({name})",
    integer_transpose=".contiguous()",  # or its maximum counts cells in the tensor's own small dtype, and refuses
)
_MINDSPORE = Dialect(
    "mindspore",
    cast="{x}.astype(mindspore.{dtype})",
    transpose="{x}.permute{order}",
    reshape="{x}.reshape({shape})",
    unsqueeze="{x}.unsqueeze({axis})",
    squeeze="{x}.squeeze({axes})",
    pad="mindspore.ops.pad({x}, {flat_pads}, value={value})",
    pad_zeros="mindspore.ops.Pad({pads})({x})",  # unlike the function, it exports to ONNX
    join_edges="mindspore.ops.cat({parts}, {axis})",
    take="mindspore.ops.gather({x}, {cells}, {axis})",
    clip="mindspore.ops.minimum(mindspore.ops.maximum({x}, {low}), {high})",
    where="mindspore.ops.where({condition}, {x}, {otherwise})",
    arange="mindspore.ops.arange({x})",
    ones_like="mindspore.ops.ones_like({x})",
    max="mindspore.ops.amax({x}, {axes}, {keepdims})",
    mean="mindspore.ops.mean({x}, {axes}, {keepdims})",
    sum="mindspore.ops.sum({x}, {axes}, {keepdims})",
    index_table="mindspore.Tensor({name})",
    table="mindspore.Tensor({name}, y.dtype)",
)
_TENSORFLOW = Dialect(
    "tensorflow as tf",
    cast="tf.cast({x}, tf.{dtype})",
    transpose="tf.transpose({x}, {order})",
    reshape="tf.reshape({x}, {shape})",
    unsqueeze="tf.expand_dims({x}, {axis})",
    squeeze="tf.squeeze({x}, {axes})",
    pad="tf.pad({x}, {pads}, constant_values={value})",
    join_edges="tf.concat({parts}, {axis})",
    take="tf.gather({x}, {cells}, axis={axis})",
    clip="tf.minimum(tf.maximum({x}, {low}), {high})",
    where="tf.where({condition}, {x}, {otherwise})",
    arange="tf.range({x})",
    ones_like="tf.ones_like({x})",
    max="tf.reduce_max({x}, {axes}, keepdims={keepdims})",
    mean="tf.reduce_mean({x}, {axes}, keepdims={keepdims})",
    sum="tf.reduce_sum({x}, {axes}, keepdims={keepdims})",
    size="tf.shape({x}, tf.int64)[{axis}]",
    not_negative="tf.maximum({x}, 0)",
)
_KERAS_LAYER = '''class Pool(keras.layers.Layer):
    """Sizes and indices are worked out in a layer, as a `keras.Input` has no values yet."""

    def call(self, x):
        return at_run_time(x)


pool = Pool(autocast=False)'''
_KERAS = Dialect(
    "keras",
    cast='keras.ops.cast({x}, "{dtype}")',
    transpose="keras.ops.transpose({x}, {order})",
    reshape="keras.ops.reshape({x}, {shape})",
    unsqueeze="keras.ops.expand_dims({x}, {axis})",
    squeeze="keras.ops.squeeze({x}, {axes})",
    pad="keras.ops.pad({x}, {pads}, constant_values={value})",
    join_edges="keras.ops.concatenate({parts}, {axis})",
    take="keras.ops.take({x}, {cells}, axis={axis})",
    clip="keras.ops.minimum(keras.ops.maximum({x}, {low}), {high})",
    where="keras.ops.where({condition}, {x}, {otherwise})",
    arange='keras.ops.arange({x}, dtype="int64")',
    ones_like="keras.ops.ones_like({x})",
    max="keras.ops.max({x}, {axes}, keepdims={keepdims})",
    mean="keras.ops.mean({x}, {axes}, keepdims={keepdims})",
    sum="keras.ops.sum({x}, {axes}, keepdims={keepdims})",
    table="keras.ops.convert_to_tensor({name}, y.dtype)",
    size='keras.ops.cast(keras.ops.shape({x})[{axis}], "int64")',
    not_negative="keras.ops.maximum({x}, 0)",
    is_maximum="keras.ops.equal({x}, {other})",
    nonzero="keras.ops.not_equal({x}, 0)",
    pads_by_size=False,  # after such a pad, Keras would no longer know the number of channels
    layer_dtype=True,
    counting_pool=_KERAS_LAYER,
)
NUMPY = Dialect(
    "poolserve",
    cast='{x}.astype("{dtype}")',
    transpose="{x}.transpose{order}",
    reshape="{x}.reshape({shape})",
    unsqueeze="np.expand_dims({x}, {axis})",
    squeeze="{x}.squeeze({axes})",
    pad="np.pad({x}, {pads}, constant_values={value})",
    join_edges="np.concatenate({parts}, {axis})",
    take="{x}.take({cells}, axis={axis})",
    clip="np.clip({x}, {low}, {high})",
    where="np.where({condition}, {x}, {otherwise})",
    arange="np.arange({x})",
    ones_like="np.ones_like({x})",
    max="{x}.max({axes}, keepdims={keepdims})",
    mean="{x}.mean({axes}, keepdims={keepdims})",
    sum="{x}.sum({axes}, keepdims={keepdims})",
    table="{name}.astype(y.dtype)",
)

DIALECTS = {
    CodeWriter.TORCH: _TORCH,
    CodeWriter.MINDSPORE: _MINDSPORE,
    CodeWriter.TENSORFLOW: _TENSORFLOW,
    CodeWriter.KERAS: _KERAS,
    CodeWriter.NUMPY: NUMPY,
}
