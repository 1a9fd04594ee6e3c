"""A checked pooling call, and how it divides into pieces along the axes that pooling leaves alone."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from poolserve.client.errors import ServiceError, TooLarge
from poolserve.client.wire import Request
from poolserve.kernels.plan import Array, Shape
from poolserve.schemas.review import Review
from poolserve.schemas.tensors import elements, npy, npz
from poolserve.schemas.tensors.reorder import in_c_order
from poolserve.schemas.validation import find_operator

Box = tuple[slice, ...]  # picks one piece from the input, and its result from the output


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=_as_builtin)


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a parameter cannot be a {type(value).__name__}")


class Job:
    """Raises `RuleError`, or another `ValueError` for a tensor of the wrong kind, without reading any data."""

    def __init__(
        self,
        operator: str,
        params: Mapping[str, Any],
        x: ArrayLike,
        positions: ArrayLike | None = None,
        device: str = "auto",
        cast: DTypeLike | None = None,
        strict: bool = True,
    ) -> None:
        self.operator, self.params, self.device, self.strict = operator, json.loads(to_json(params)), device, strict
        self.x, self.positions = np.asarray(x), None if positions is None else np.asarray(positions)
        dtype = dtype_name(cast or self.x.dtype)
        review = Review(find_operator(operator), self.params, self.x.shape, dtype, strict=strict)
        self.plan = review.plan()
        elements.find_dtype(self.x.dtype.name, "the input's dtype")
        elements.check_indices(operator, review.operator.takes_indices, self.x.shape, self.positions)
        self._free_axes = [axis for axis in range(self.x.ndim) if axis not in review.x.dims]
        self.planes = math.prod(self.x.shape[axis] for axis in self._free_axes)
        self.input_bytes = self.x.nbytes + (0 if self.positions is None else self.positions.nbytes)
        self.counts_across_planes = bool(self.plan.indexing and self.plan.indexing.whole_tensor)

    def results(self, out: Array | tuple[Array, ...] | None = None) -> list[Array]:
        """Arrays for the output and any indices: new ones, or `out` if it fits."""
        shape, dtypes = self.plan.output_shape, [self.plan.dtype, self.plan.index_dtype]
        wanted = [dtype for dtype in dtypes if dtype is not None]
        if out is None:
            return [np.empty(shape, dtype) for dtype in wanted]
        arrays = list(out) if isinstance(out, tuple) else [out]
        if [(array.shape, array.dtype) for array in arrays] != [(shape, dtype) for dtype in wanted]:
            raise ValueError(f"out must be {' and '.join(f'{dtype} {list(shape)}' for dtype in wanted)}")
        return arrays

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
        x, params = in_c_order(self.x[box]), self.params | {"device": self.device}
        if self.plan.dtype.name != x.dtype.name:
            params["cast"] = self.plan.dtype.name
        if not self.strict:
            params["strict"] = False
        if params.get("output_shape"):  # ONNX's names the batch and the channels too
            params["output_shape"] = [*x.shape[:2], *params["output_shape"][2:]]
        query = {name: value if isinstance(value, str) else to_json(value) for name, value in params.items()}
        if self.positions is None:
            return Request(f"/v1/pool/{self.operator}", npy.write(x), npy.MEDIA_TYPE, query)
        body = npz.write({"input": x, "indices": self._positions_within(box, in_c_order(self.positions[box]))})
        return Request(f"/v1/pool/{self.operator}", body, npz.MEDIA_TYPE, query)

    def place(self, box: Box, piece: list[Array], results: list[Array]) -> None:
        if self.counts_across_planes and self.positions is None:
            in_whole, in_piece = self._plane_starts(box, self.plan.input_shape)
            np.add(piece[1], in_whole - in_piece, out=piece[1], where=piece[1] >= 0)  # an empty window's -1 stays
        for array, result in zip(piece, results, strict=True):
            result[box] = array

    def check(self, box: Box, piece: list[Array]) -> None:
        shape = tuple(len(range(size)[cut]) for size, cut in zip(self.plan.output_shape, box, strict=True))
        if [array.shape for array in piece] != [shape] * (1 if self.plan.index_dtype is None else 2):
            raise ServiceError(f"the reply does not hold the result, which has shape {list(shape)}", 200)

    def _positions_within(self, box: Box, positions: Array) -> Array:
        if not self.counts_across_planes or positions.shape == self.x.shape:
            return positions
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


def dtype_name(dtype: DTypeLike) -> str:
    """A name that NumPy does not know, such as bfloat16, is passed on for the rules to refuse."""
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name
