"""How a pooling call divides into pieces along the axes that pooling leaves alone."""

import itertools
import math

import numpy as np

from poolserve.client.errors import ServiceError, TooLarge
from poolserve.client.wire import Request
from poolserve.core.call import GRADIENT, Call, Tensors
from poolserve.core.tensors import npy, npz
from poolserve.core.tensors.reorder import in_c_order
from poolserve.core.text import value_text
from poolserve.kernels.plan import Array, Shape

Box = tuple[slice, ...]  # picks one piece from the input, and its result from the output


class Pieces:
    def __init__(self, call: Call, device: str) -> None:
        self.call, self.plan, self.x, self._device = call, call.plan, call.inputs["input"], device
        self._free_axes = [axis for axis in range(self.x.ndim) if axis not in call.signature.pooled_axes]
        self.planes = math.prod(self.x.shape[axis] for axis in self._free_axes)
        self.input_bytes = sum(array.nbytes for array in call.inputs.values())
        # ONNX's indices count over the whole tensor, so those of a piece have to be shifted.
        counts_across_planes = bool(self.plan.indexing and self.plan.indexing.whole_tensor)
        self.shifts_input = counts_across_planes and "indices" in self.plan.inputs
        self._shifts_output = counts_across_planes and "indices" in self.plan.outputs

    def boxes(self, most_planes: int) -> list[Box]:
        """Pieces of about equal size. The axes with the longest strides are cut first, which keeps reads together."""
        cuts = [[slice(None)]] * self.x.ndim
        for axis in sorted(self._free_axes, key=lambda axis: abs(self.x.strides[axis])) if self.planes else ():
            size = self.x.shape[axis]
            if (count := math.ceil(size / max(most_planes, 1))) > 1:
                cuts[axis] = [slice(size * cut // count, size * (cut + 1) // count) for cut in range(count)]
            most_planes //= size
        return list(itertools.product(*cuts))

    def planes_in(self, box: Box) -> int:
        return math.prod(self.x[box].shape[axis] for axis in self._free_axes)

    def request(self, box: Box) -> Request:
        """Copies the piece only if it is not C-ordered and little-endian as it lies."""
        operator, params, strict, *_ = self.call.signature
        tensors = {name: in_c_order(array[self._within(box, array.shape)]) for name, array in self.call.inputs.items()}
        x, params = tensors["input"], params | {"device": self._device} | ({} if strict else {"strict": False})
        if {x.dtype.name, tensors.get(GRADIENT, x).dtype.name} != {self.plan.dtype.name}:
            params["cast"] = self.plan.dtype.name
        if params.get("output_shape"):  # ONNX's names the batch and the channels too
            params["output_shape"] = [*x.shape[:2], *params["output_shape"][2:]]
        if self.shifts_input and x.shape != self.x.shape:
            tensors["indices"] = self._shifted_into(box, tensors["indices"])
        body, kind = (npy.write(x), npy.MEDIA_TYPE) if len(tensors) == 1 else (npz.write(tensors), npz.MEDIA_TYPE)
        path = f"/v1/{'backward' if self.plan.backward else 'pool'}/{operator}"
        return Request(path, body, kind, {name: value_text(each) for name, each in params.items()})

    def name(self, box: Box, arrays: list[Array]) -> Tensors:
        """The arrays of a piece's reply as the call's outputs, if they are that."""
        whole = self.plan.result_shape
        shape = tuple(len(range(size)[cut]) for size, cut in zip(whole, self._within(box, whole), strict=True))
        if [array.shape for array in arrays] != [shape] * len(self.plan.outputs):
            raise ServiceError(f"the reply does not hold the result, which has shape {list(shape)}", 200)
        return dict(zip(self.plan.outputs, arrays, strict=True))

    def _within(self, box: Box, shape: Shape) -> Box:
        """Global pooling may leave its axes out."""
        return box if len(box) == len(shape) else tuple(box[axis] for axis in self._free_axes)

    def place(self, box: Box, piece: Tensors, outputs: Tensors) -> None:
        if self._shifts_output:
            (in_whole, in_piece), indices = self._plane_starts(box, self.plan.input_shape), piece["indices"]
            np.add(indices, in_whole - in_piece, out=indices, where=indices >= 0)  # an empty window's -1 stays
        for name, array in piece.items():
            outputs[name][self._within(box, array.shape)] = array

    def _shifted_into(self, box: Box, positions: Array) -> Array:
        in_whole, in_piece = self._plane_starts(box, self.plan.output_shape)
        within_plane: Array = positions.astype(np.int64)
        within_plane -= in_whole
        if within_plane.min() < 0 or within_plane.max() >= math.prod(self.plan.output_shape[2:]):
            why = "some indices point outside their own plane"
            raise TooLarge(f"the tensor is too large for one request, and cannot be split: {why}", share=0)
        within_plane += in_piece
        return within_plane.astype(positions.dtype, copy=False)  # none has grown

    def _plane_starts(self, box: Box, shape: Shape) -> tuple[Array, Array]:
        """The flat position of each of a piece's planes in a tensor of `shape`, and in that piece of it."""
        batch, channels = (np.arange(*cut.indices(size)) for size, cut in zip(shape[:2], box, strict=False))
        in_whole = np.add.outer(batch * shape[1], channels).reshape(len(batch), len(channels), *[1] * len(shape[2:]))
        in_piece = np.arange(in_whole.size).reshape(in_whole.shape)
        return in_whole * math.prod(shape[2:]), in_piece * math.prod(shape[2:])
