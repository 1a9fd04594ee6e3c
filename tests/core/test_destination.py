"""`out=`: a caller's own tensors receive the result, in this process and through a client."""

import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import poolserve
from poolserve.client import Client, session
from poolserve.core import destination
from poolserve.core.tensors.overlap import may_change
from tests.app.wire import halved
from tests.support.memory import traced
from tests.support.messages import tensor

MAX = "torch.nn.MaxPool2d"


def test_out_may_be_strided_or_the_input_itself(face):
    x = tensor()
    wider = np.zeros((1, 2, 3, 8), np.float32)
    done = []
    out = wider[..., ::2]
    assert face.pool(MAX, x, kernel_size=2, out=out, progress=done.append) is out
    assert_array_equal(wider[..., ::2], halved(x))
    assert not wider[..., 1::2].any()
    assert done[-1] == 1
    large = tensor(1, 1, 300, 300)
    window = {"kernel_size": 3, "stride": 1, "padding": 1}
    expected = face.pool(MAX, large, **window)
    assert_array_equal(face.pool(MAX, large, **window, out=large), expected)


def test_out_is_refused_if_it_cannot_hold_every_cell(face):
    x = tensor()
    room = np.zeros(100, np.float32)
    for strides in (0, 0, 16, 4), (0, 48, 4, 4), (0, 48, 16, 2), (0, 12, 16, 4):
        with pytest.raises(ValueError, match="cells that share memory"):
            face.pool(MAX, x, kernel_size=2, out=as_strided(room, (1, 2, 3, 4), strides))
    values = room[:24].reshape(1, 2, 3, 4)
    indices = room[:48].view(np.int64).reshape(values.shape)
    with pytest.raises(ValueError, match="two tensors of out share memory"):
        face.pool(MAX, x, kernel_size=2, return_indices=True, out=(values, indices))
    with pytest.raises(ValueError, match="read-only"):
        face.pool(MAX, x, kernel_size=2, out=np.broadcast_to(values, values.shape))
    with pytest.raises(ValueError, match="out is a list"):
        face.pool(MAX, x, kernel_size=2, out=[values])
    assert not room.any()
    interleaved = as_strided(room, (1, 2, 3, 4), (0, 100, 16, 12))
    assert_array_equal(face.pool(MAX, x, kernel_size=2, out=interleaved), halved(x))


def test_autograd_is_told_when_out_is_written(face, torch):
    x = torch.from_numpy(tensor())
    y = torch.from_numpy(halved(tensor()))
    with pytest.raises(ValueError, match="cells that share memory"):
        face.pool(MAX, x, kernel_size=2, out=torch.zeros(1).expand(y.shape))

    for out in torch.ones_like(x), torch.ones_like(x).requires_grad_():
        loss = (torch.ones_like(x).requires_grad_() * out).sum()
        face.backward(MAX, x, y, kernel_size=2, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    weight = torch.ones(2, *y.shape[1:], requires_grad=True)
    hidden = weight + 1
    face.pool(MAX, x, kernel_size=2, out=hidden[:1])
    hidden.sum().backward()
    assert hidden[:1].equal(y)
    assert weight.grad.mean((1, 2, 3)).tolist() == [0, 1]

    with torch.inference_mode():
        assert face.pool(MAX, x, kernel_size=2, out=torch.empty_like(y)).equal(y)


@pytest.mark.parametrize("side", [200, 800])
@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_out_may_be_another_map_of_the_inputs_file(side, kind, tmp_path, request):
    x = tensor(1, 2, side, side)
    x.tofile(tmp_path / "cells")
    maps = [np.memmap(tmp_path / "cells", x.dtype, "r+", shape=x.shape) for _ in range(2)]
    if kind == "torch":
        maps = list(map(request.getfixturevalue("torch").from_numpy, maps))
    window = {"kernel_size": 3, "stride": 1, "padding": 1}
    poolserve.pool(MAX, maps[0], **window, out=maps[1])
    assert_array_equal(np.asarray(maps[1]), poolserve.pool(MAX, x, **window))


@pytest.mark.parametrize("shifts", [(0, 3), (3, 0)])
def test_out_may_be_a_shifted_map_of_the_inputs_file(shifts, tmp_path):
    x = tensor(1, 2, 800, 800)  # over 4 MiB, below which the input is copied without a look at the maps
    row = x.strides[2]
    (tmp_path / "cells").write_bytes(bytes(x.nbytes + 3 * row))
    source, out = (np.memmap(tmp_path / "cells", x.dtype, "r+", shift * row, x.shape) for shift in shifts)
    source[...] = x
    assert may_change(out, source)  # one of the two orders can come out right by luck
    window = {"kernel_size": 3, "stride": 1, "padding": 1}
    poolserve.pool(MAX, source, **window, out=out)
    assert_array_equal(out, poolserve.pool(MAX, x, **window))


def test_the_client_writes_no_piece_over_input_that_it_has_yet_to_send(server, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_WHOLE_BYTES", 1 << 20)
    monkeypatch.setattr(session, "_PIECE_BYTES", 1 << 18)
    monkeypatch.setattr(destination, "_SMALL_BYTES", 0)
    x = tensor(16, 1, 128, 128)
    x.tofile(tmp_path / "cells")
    first, second = (np.memmap(tmp_path / "cells", x.dtype, "r+", shape=x.shape) for _ in range(2))
    with Client(server.url, concurrency=1) as client:
        for out in first[::-1], second[::-1]:
            first[...] = x
            assert_array_equal(client.pool(MAX, first, kernel_size=1, out=out), x)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, maps cannot be told apart")
def test_out_needs_no_copy_if_it_is_apart_from_the_input(tmp_path, torch):
    x = tensor(1, 2, 800, 800)
    x.tofile(tmp_path / "cells")
    later = np.memmap(tmp_path / "cells", x.dtype, "r+", offset=x.nbytes, shape=x.shape)
    mapped = np.memmap(tmp_path / "cells", x.dtype, "r", shape=x.shape)
    other_file = np.memmap(tmp_path / "other", x.dtype, "w+", shape=x.shape)
    small = torch.ones(1, 2, 300, 300)
    reused = torch.empty_like(small)
    for source, out in (x, np.empty_like(x)), (mapped, later), (mapped, other_file), (small, reused):
        poolserve.pool(MAX, source, kernel_size=1, out=out)
        with traced() as used:
            poolserve.pool(MAX, source, kernel_size=1, out=out)
        assert used.peak < out.nbytes / 2
        assert_array_equal(np.asarray(out), np.asarray(source))


@pytest.mark.parametrize(("shape", "dtype"), [((1, 2, 3, 4), "float64"), ((2, 2, 3, 4), "float32")])
def test_out_needs_the_results_shape_and_dtype(shape, dtype):
    with pytest.raises(ValueError, match=r"out must be float32 \[1, 2, 3, 4\]"):
        poolserve.pool(MAX, tensor(), kernel_size=2, out=np.zeros(shape, dtype))
