"""Tensors and HTTP requests as bytes, made without a client library, for benchmarks and tests."""

import io
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from poolserve.kernels.plan import Array

POOL = "/v1/pool/torch.nn.MaxPool2d"
HALVE = f"{POOL}?kernel_size=2"
_loading = threading.Lock()  # np.load uses Python's parser, which up to 3.11.7 fails if threads overlap in it


def tensor(*shape: int, dtype: DTypeLike = "float32", seed: int = 0) -> Array:
    return (np.random.default_rng(seed).standard_normal(shape or (1, 2, 6, 8), np.float32) * 20).astype(dtype)


def head(target: str = HALVE, method: str = "POST", **headers: object) -> bytes:
    headers = {"host": "test", "authorization": "Bearer sesame"} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode()


def post(target: str, body: bytes, **headers: object) -> bytes:
    return head(target, content_length=len(body), **headers) + body


def to_npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def from_npy(content: bytes) -> Any:
    """An array or, for an npz file, a dict of them."""
    with _loading:
        loaded = np.load(io.BytesIO(content))
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
