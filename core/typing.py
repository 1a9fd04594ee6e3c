"""The types of the public functions' arguments, for this process and for the clients.

The frameworks' classes are described by protocols, so that none of the frameworks needs to be installed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Tensor = TypeVar("Tensor")
_Tensor_co = TypeVar("_Tensor_co", covariant=True)


class TorchTensor(Protocol[_Tensor_co]):
    """A torch tensor, which no NumPy array matches. In `TorchTensor[Tensor]`, `Tensor` becomes `torch.Tensor`."""

    def cpu(self) -> _Tensor_co: ...

    def untyped_storage(self) -> object: ...


class TorchDType(Protocol):
    """Such as `torch.float16`."""

    @property
    def is_floating_point(self) -> bool: ...


class HasShape(Protocol):
    """A tensor of any framework, of which only the shape and the dtype are read."""

    @property
    def shape(self) -> object: ...

    @property
    def dtype(self) -> object: ...


class LiveLayer(Protocol):
    """A layer object of torch, MindSpore or Keras. Their base classes share only that they can be called."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


# An operator's name, a call as text such as "nn.MaxPool2d(3, 2)", or a framework's layer object.
LayerLike: TypeAlias = str | LiveLayer
# A NumPy array, nested lists of numbers, or a torch tensor.
TensorLike: TypeAlias = ArrayLike | TorchTensor[object]
# A tensor that can receive a result.
Writable: TypeAlias = np.ndarray[Any, np.dtype[Any]] | TorchTensor[object]
# What another implementation gave: a tensor, or the JSON of a tensor or of a whole reply.
ObservedLike: TypeAlias = TensorLike | Mapping[str, Any]
# A name such as "float16", or a dtype of NumPy or torch.
DTypeSpec: TypeAlias = DTypeLike | TorchDType
# Sizes, text such as "N,3,224,224", or a tensor. A size that varies is None, -1 or a name.
ShapeLike: TypeAlias = str | Sequence[int | np.integer[Any] | str | None] | HasShape
# Is told the fraction of a job that is done.
Progress: TypeAlias = Callable[[float], object]
