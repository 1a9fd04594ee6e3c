"""How a pooling call divides into pieces along the axes that pooling leaves alone.

A plane is all the cells of one batch entry and one channel. It is the smallest piece.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from poolserve.client.errors import ServiceError, TooLarge
from poolserve.client.wire import Request
from poolserve.core.call import Call, Tensors
from poolserve.core.roles import Role
from poolserve.core.tensors import npy, npz
from poolserve.core.tensors.reorder import in_c_order
from poolserve.core.text import value_text
from poolserve.kernels.plan import Array, Shape

Box = tuple[slice, ...]  # picks one piece from the input, and its result from the output


class _PlaneStarts(NamedTuple):
    """The flat index of the first cell of each of a piece's planes. Both arrays broadcast over the piece."""

    in_whole: Array
    in_piece: Array


class Pieces:
    """Cuts one call into boxes, makes the request for each, and puts each reply in its place."""

    def __init__(self, call: Call, device: str) -> None:
        self.call = call
        self.plan = call.plan
        self._x = call.inputs[Role.INPUT]
        self._device = device
        self._unpooled_axes = [axis for axis in range(self._x.ndim) if axis not in call.signature.pooled_axes]
        self.planes = self._planes_of(self._x)
        self.input_bytes = sum(array.nbytes for array in call.inputs.values())
        # ONNX's indices count over the whole tensor, so those of a piece have to be shifted.
        counts_across_planes = self.plan.indexing is not None and self.plan.indexing.whole_tensor
        self.shifts_input_indices = counts_across_planes and Role.INDICES in self.plan.inputs
        self._shifts_output_indices = counts_across_planes and Role.INDICES in self.plan.outputs

    def boxes(self, most_planes: int) -> list[Box]:
        """Return pieces of about equal size. The axes with the shortest strides stay whole, to keep reads together.

        With at most 7 planes each, a batch of 4 with 3 channels becomes 2 boxes of 2 x 3. With at most 2, each of the
        4 entries is cut into 1 and 2 channels.
        """
        cuts = [[slice(None)] for _ in self._x.shape]
        if self.planes:
            room = most_planes  # for this axis and those with longer strides
            for axis in sorted(self._unpooled_axes, key=lambda axis: abs(self._x.strides[axis])):
                size = self._x.shape[axis]
                if size > max(room, 1):
                    cuts[axis] = _even_cuts(size, longest=max(room, 1))
                room //= size
        return list(itertools.product(*cuts))

    def planes_in(self, box: Box) -> int:
        return self._planes_of(self._x[box])

    def _planes_of(self, x: Array) -> int:
        return math.prod(x.shape[axis] for axis in self._unpooled_axes)

    def bytes_to_copy(self, box: Box) -> int:
        """Return about how much `request` has to copy. That is nothing for a lone input that can go as it lies."""
        x = self._x[box]
        if len(self.call.inputs) == 1 and x.flags.c_contiguous and x.dtype.isnative:
            return 0
        return x.nbytes

    def request(self, box: Box) -> Request:
        """Return the request for one piece. It copies only a tensor that is not C-ordered and little-endian."""
        tensors = {}
        for name, array in self.call.inputs.items():
            tensors[name] = in_c_order(array[self._box_for(box, array.shape)])
        x = tensors[Role.INPUT]
        if self.shifts_input_indices and x.shape != self._x.shape:
            tensors[Role.INDICES] = self._indices_within(box, tensors[Role.INDICES])

        route = "backward" if self.plan.backward else "pool"
        path = f"/v1/{route}/{self.call.signature.operator}"
        query = self._query(tensors)
        if len(tensors) == 1:
            return Request(path, npy.write(x), npy.MEDIA_TYPE, query)
        return Request(path, npz.write(tensors), npz.MEDIA_TYPE, query)

    def _query(self, tensors: Tensors) -> dict[str, str]:
        """Return the layer's parameters and the call's options, for a piece with these tensors."""
        x = tensors[Role.INPUT]
        params = dict(self.call.signature.params)
        params["device"] = self._device
        if not self.call.signature.strict:
            params["strict"] = False
        dtype = self.plan.dtype.name
        gradient = tensors.get(Role.GRAD_OUTPUT, x)
        if x.dtype.name != dtype or gradient.dtype.name != dtype:
            params["cast"] = dtype
        if params.get("output_shape"):  # ONNX's names the batch and the channels too
            params["output_shape"] = [*x.shape[:2], *params["output_shape"][2:]]
        return {name: value_text(value) for name, value in params.items()}

    def outputs_of(self, box: Box, arrays: list[Array]) -> Tensors:
        """Return the arrays of a piece's reply under the names of the call's outputs, or raise if they do not fit."""
        whole_shape = self.plan.result_shape
        cuts = self._box_for(box, whole_shape)
        shape = tuple(len(range(size)[cut]) for size, cut in zip(whole_shape, cuts, strict=True))
        if len(arrays) != len(self.plan.outputs) or any(array.shape != shape for array in arrays):
            raise ServiceError(f"the reply does not hold the result, which has shape {list(shape)}", status=200)
        return dict(zip(self.plan.outputs, arrays, strict=True))

    def place(self, box: Box, piece: Tensors, outputs: Tensors) -> None:
        """Copy a piece's results to their place in the whole call's."""
        if self._shifts_output_indices:
            starts = _plane_starts(box, self.plan.input_shape)
            indices = piece[Role.INDICES]
            names_a_cell = indices >= 0  # an empty window's -1 stays
            np.add(indices, starts.in_whole - starts.in_piece, out=indices, where=names_a_cell)
        for name, array in piece.items():
            outputs[name][self._box_for(box, array.shape)] = array

    def _box_for(self, box: Box, shape: Shape) -> Box:
        """Return a box for a tensor of this shape. A global pooling's output may lack the pooled axes."""
        if len(box) == len(shape):
            return box
        return tuple(box[axis] for axis in self._unpooled_axes)

    def _indices_within(self, box: Box, indices: Array) -> Array:
        """Convert an unpooling's indices from the whole output to the piece's.

        With planes of 10 cells, index 34 becomes 14 in a piece that starts at plane 2.
        """
        starts = _plane_starts(box, self.plan.output_shape)
        shifted: Array = indices.astype(np.int64)
        shifted -= starts.in_whole
        plane_size = math.prod(self.plan.output_shape[2:])
        if shifted.min() < 0 or shifted.max() >= plane_size:
            why = "some indices point outside their own plane"
            raise TooLarge(f"the tensor is too large for one request, and cannot be split: {why}", share=0)
        shifted += starts.in_piece
        return shifted.astype(indices.dtype, copy=False)  # none has grown, so they still fit


def _even_cuts(size: int, longest: int) -> list[slice]:
    """Cut an axis into as few parts as it takes, of about equal length: 10 with at most 4 gives 3, 3 and 4."""
    count = math.ceil(size / longest)
    return [slice(size * part // count, size * (part + 1) // count) for part in range(count)]


def _plane_starts(box: Box, shape: Shape) -> _PlaneStarts:
    """Return where a piece's planes start, in a channels-first tensor of `shape` and in the piece itself."""
    batch_size, channel_count, *plane = shape
    entries = np.arange(*box[0].indices(batch_size))
    channels = np.arange(*box[1].indices(channel_count))
    piece_shape = [len(entries), len(channels)] + [1] * len(plane)
    numbers_in_whole = np.add.outer(entries * channel_count, channels).reshape(piece_shape)
    numbers_in_piece = np.arange(numbers_in_whole.size).reshape(piece_shape)
    plane_size = math.prod(plane)
    return _PlaneStarts(numbers_in_whole * plane_size, numbers_in_piece * plane_size)
