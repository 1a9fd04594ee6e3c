"""`import poolserve`, and the clients where they promise the same."""

import inspect
import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import poolserve
from poolserve.client import Client, session
from poolserve.client.session import Session
from poolserve.core.tensors.overlap import may_change
from poolserve.kernels import cpu
from tests.app.wire import halved
from tests.support.messages import tensor

MAX, UNPOOL = "torch.nn.MaxPool2d", "torch.nn.MaxUnpool2d"
LARGE = 8, 32, 200, 200


@pytest.fixture(params=["in process", "client"])
def face(request, server):
    with Client(server.url) as client:
        yield client if request.param == "client" else poolserve


@pytest.fixture
def torch():
    return __import__("torch") if "CI" in os.environ else pytest.importorskip("torch")


def test_the_client_has_the_same_calls_with_the_same_arguments():
    def arguments(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    for name in "pool", "validate", "translate", "operators", "describe":
        assert arguments(getattr(poolserve, name)) == arguments(getattr(Session, name))[1:]


@pytest.mark.parametrize("shape", [(1, 2, 6, 8), (0, 2, 6, 8), LARGE])
def test_any_strides_and_byte_order(face, shape):
    x = tensor(*shape)
    read_only, unaligned = np.broadcast_to(x, x.shape), np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1)
    reversed_twice, channels_last = x[..., ::-1].copy()[..., ::-1], np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    for form in (
        x,
        np.asfortranarray(x),
        x.astype(">f4"),
        reversed_twice,
        channels_last,
        read_only,
        unaligned.reshape(shape),
    ):
        assert_array_equal(face.pool(MAX, form, kernel_size=2), halved(x), strict=True)
        assert_array_equal(form, x)


def test_indices_unpooling_and_casts(face):
    x = tensor()
    y, indices = face.pool(MAX, x, kernel_size=2, return_indices=True)
    assert_array_equal(np.take_along_axis(x.reshape(1, 2, -1), indices.reshape(1, 2, -1), 2).ravel(), y.ravel())
    restored = face.pool(UNPOOL, y, indices.astype(np.int16), kernel_size=2)
    assert_array_equal(np.sort(restored[restored != 0]), np.sort(y, None))
    half = face.pool("ascend.Pooling", x.tolist(), kernel_size=2, stride=2, cast=np.float16)
    assert_array_equal(half, y.astype(np.float16), strict=True)


def test_equal_looking_parameters_are_told_apart(face):
    x = tensor()
    assert_array_equal(face.pool(MAX, x, kernel_size=1), x)
    for wrong in 1.0, True:
        with pytest.raises(poolserve.RuleError, match="must be an integer"):
            face.pool(MAX, x, kernel_size=wrong)
    ones = np.ones((1, 1, 1, 256), np.float16)
    assert face.pool("ascend.Pooling", ones, kernel_h=1, kernel_w=256, strict=False).item() == 1
    with pytest.raises(poolserve.RuleError, match="at most 255"):
        face.pool("ascend.Pooling", ones, kernel_h=1, kernel_w=256)


def test_out_may_be_strided_or_the_input_itself(face):
    x, wider, done = tensor(), np.zeros((1, 2, 3, 8), np.float32), []
    assert face.pool(MAX, x, kernel_size=2, out=(out := wider[..., ::2]), progress=done.append) is out
    assert_array_equal(wider[..., ::2], halved(x))
    assert (wider[..., 1::2].any(), done[-1]) == (False, 1)
    large, window = tensor(1, 1, 300, 300), {"kernel_size": 3, "stride": 1, "padding": 1}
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
    x = tensor(16, 1, 128, 128)
    x.tofile(tmp_path / "cells")
    first, second = (np.memmap(tmp_path / "cells", x.dtype, "r+", shape=x.shape) for _ in range(2))
    with Client(server.url) as client:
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
    for given, out in (x, np.empty_like(x)), (mapped, later), (mapped, other_file), (small, reused):
        poolserve.pool(MAX, given, kernel_size=1, out=out)
        tracemalloc.start()
        poolserve.pool(MAX, given, kernel_size=1, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < out.nbytes / 2
        assert_array_equal(np.asarray(out), np.asarray(given))


def test_questions(face):
    verdict = face.validate("ascend.Pooling", (1, 3, 32, 32), kernel_size=3, stride=7)
    assert [each.suggestion for each in verdict.violations] == [6]
    assert face.validate(MAX, tensor(dtype="float16"), kernel_size=(2, 2)).output.dtype == "float16"
    assert face.translate(MAX, "onnx.MaxPool", tensor(), kernel_size=2).steps[0].params["strides"] == [2, 2]
    with pytest.raises(poolserve.UnknownOperator, match=MAX):
        face.validate("maxpool2d", kernel_size=2)


def test_a_torch_tensor_gives_what_torch_gives(face, torch):
    x = torch.randn(2, 3, 9, 8, generator=torch.Generator().manual_seed(0))
    layer, params = torch.nn.MaxPool2d(3, 2, 1, return_indices=True), {"kernel_size": 3, "stride": 2, "padding": 1}
    for form in (
        x.clone().requires_grad_(),
        x.to(memory_format=torch.channels_last),
        x.mT,
        torch.nn.Parameter(x),
        x.half(),
        x.bfloat16().mT,
    ):
        torch.testing.assert_close(face.pool(MAX, form, **params, return_indices=True), layer(form), rtol=0, atol=0)
        assert face.validate(MAX, form, **params).output.shape == list(layer(form)[0].shape)
    y, indices = torch.nn.MaxPool2d(2, return_indices=True)(x)
    assert face.pool(UNPOOL, y, indices, kernel_size=2).equal(torch.nn.MaxUnpool2d(2)(y, indices))
    assert face.pool(MAX, x, kernel_size=2, out=torch.empty_like(y)).equal(y)
    assert face.validate(MAX, x.shape, torch.float16, kernel_size=torch.Size([2, 2])).output.dtype == "float16"
    with pytest.raises(poolserve.RuleError, match="float8"):
        face.pool(MAX, x.to(torch.float8_e5m2), kernel_size=2)
    assert face.pool(MAX, x.bfloat16(), kernel_size=2, out=torch.empty_like(y).bfloat16()).equal(y.bfloat16())
    leaf = x.bfloat16().requires_grad_()
    (pooled := torch.nn.MaxPool2d(2)(leaf)).backward(y.bfloat16())
    assert face.backward(torch.nn.MaxPool2d(2), leaf, pooled).equal(leaf.grad)
    assert face.pool(MAX, x.bfloat16(), kernel_size=2, cast=torch.float32).equal(y.bfloat16().float())


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_bounds_the_threads_at_work(threads, monkeypatch):
    seen, fill = [], cpu.fill
    monkeypatch.setattr(cpu, "fill", lambda *arguments: (seen.append(threading.get_ident()), fill(*arguments)))
    monkeypatch.setattr(cpu, "estimate_seconds", lambda plan: 3)
    assert_array_equal(poolserve.pool(MAX, x := tensor(*LARGE), kernel_size=2, threads=threads), halved(x))
    assert len(set(seen)) <= threads < len(seen)
    with pytest.raises(ValueError, match="at least 1"):
        poolserve.pool(MAX, x, kernel_size=2, threads=0)


def test_an_error_in_any_part_reaches_the_caller():
    x = tensor(*LARGE)
    x[-1, -1, -1, -1] = 1e9
    with pytest.raises(ValueError, match="does not fit float16"):
        poolserve.pool(MAX, x, kernel_size=2, cast="float16")
    with pytest.raises(ValueError, match="indices holds 1000000000"):
        poolserve.pool(UNPOOL, x, x.astype(np.int32) * (x == 1e9), kernel_size=1)
    with pytest.raises(ValueError, match="no device 'tpu'"):
        poolserve.pool(MAX, x, kernel_size=2, device="tpu")


def pools_rightly(seed):
    x = tensor(2, 32, 200, 200, seed=seed)
    return bool((poolserve.pool(MAX, x, kernel_size=2) == halved(x)).all())


def test_threads_and_forked_children_may_call_at_once():
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(pools_rightly, range(24)))
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert all(children.map_async(pools_rightly, range(4)).get(120))


def test_numba_waits_for_the_first_computation():
    script = f"""
import sys, poolserve
assert "numpy" not in sys.modules
assert poolserve.translate({MAX!r}, "onnx.MaxPool", (1, 1, 4, 4), kernel_size=2).verdict == "exact"
assert poolserve.validate({MAX!r}, kernel_size=2).valid and "numba" not in sys.modules
assert poolserve.pool({MAX!r}, [[[1.0, 2.0]]], kernel_size=(1, 2), cast="float32").item() == 2
assert not {{"fastapi", "starlette", "httpx", "typer", "torch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_layers_and_lists_as_people_have_them(face, torch):
    layer, x = torch.nn.MaxPool2d(3, 2, ceil_mode=True), torch.from_numpy(tensor())
    assert torch.equal(face.pool(layer, x), layer(x))
    assert face.validate(layer, x).output.shape == list(layer(x).shape)
    assert face.translate(layer, "onnx", "N,3,H,W", torch.half).steps[0].params["ceil_mode"] == 1
    assert_array_equal(face.pool("F.avg_pool2d(x, 2)", [[[1, 2], [3, 4]]]), np.float32([[[2.5]]]), strict=True)
    with pytest.raises(ValueError, match="would round"):
        face.pool(layer, [[[2**24 + 1] * 3] * 3])
    with pytest.raises(poolserve.RuleError) as refusal:
        face.pool("ascend.Pooling", x, kernel_size=2)
    assert refusal.value.__notes__ == ["pass cast='float16'"]
