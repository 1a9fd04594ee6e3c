"""For type checkers: what the clients' `pool` and `backward` give for each kind of input.

These are the overloads of `poolserve.pool` and `poolserve.backward`, and a test keeps them equal. They are repeated
because Python's types can carry overloads neither through a decorator nor into a coroutine.
"""

from typing import Any, Literal, Protocol, overload

from numpy.typing import ArrayLike

from poolserve.core.typing import DTypeSpec, LayerLike, Progress, Tensor, TensorLike, TorchTensor, Writable
from poolserve.kernels.plan import Array


class PoolMethod(Protocol):
    """`Client.pool`. A torch tensor is also `ArrayLike`, so its overloads come first."""

    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: TorchTensor[Tensor],
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[False] = False,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: TorchTensor[Tensor] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Tensor: ...
    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: TorchTensor[Tensor],
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[True],
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: tuple[TorchTensor[Tensor], TorchTensor[Tensor]] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: ArrayLike,
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[False] = False,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Array | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: ArrayLike,
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[True],
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: tuple[Array, Array] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Writable | tuple[Writable, ...] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Any: ...


class BackwardMethod(Protocol):
    """`Client.backward`."""

    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: TorchTensor[Tensor],
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: TorchTensor[Tensor] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Tensor: ...
    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: ArrayLike,
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Array | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        operator: LayerLike,
        x: TensorLike,
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Writable | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Any: ...


class AsyncPoolMethod(Protocol):
    """`AsyncClient.pool`."""

    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: TorchTensor[Tensor],
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[False] = False,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: TorchTensor[Tensor] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Tensor: ...
    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: TorchTensor[Tensor],
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[True],
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: tuple[TorchTensor[Tensor], TorchTensor[Tensor]] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: ArrayLike,
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[False] = False,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Array | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Array: ...
    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: ArrayLike,
        indices: TensorLike | None = None,
        *,
        return_indices: Literal[True],
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: tuple[Array, Array] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> tuple[Array, Array]: ...
    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Writable | tuple[Writable, ...] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Any: ...


class AsyncBackwardMethod(Protocol):
    """`AsyncClient.backward`."""

    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: TorchTensor[Tensor],
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: TorchTensor[Tensor] | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Tensor: ...
    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: ArrayLike,
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Array | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Array: ...
    @overload
    async def __call__(
        self,
        operator: LayerLike,
        x: TensorLike,
        grad_output: TensorLike,
        indices: TensorLike | None = None,
        *,
        device: str = "auto",
        cast: DTypeSpec | None = None,
        strict: bool = True,
        out: Writable | None = None,
        progress: Progress | None = None,
        threads: int | None = None,
        **params: Any,
    ) -> Any: ...
