"""`import poolserve`, and the clients where they promise the same."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolserve
from tests.app.wire import halved
from tests.support.messages import tensor

MAX = "torch.nn.MaxPool2d"
UNPOOL = "torch.nn.MaxUnpool2d"
LARGE = (2, 28, 200, 200)  # over 8 MiB, so that it is converted in parts


@pytest.mark.parametrize("shape", [(1, 2, 6, 8), (0, 2, 6, 8), LARGE])
def test_any_strides_and_byte_order(face, shape):
    x = tensor(*shape)
    expected = halved(x)
    forms = {
        "plain": x,
        "Fortran order": np.asfortranarray(x),
        "big-endian": x.astype(">f4"),
        "reversed twice": x[..., ::-1].copy()[..., ::-1],
        "channels last": np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
        "read-only": np.broadcast_to(x, shape),
        "unaligned": np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(shape),
    }
    for name, form in forms.items():
        assert_array_equal(face.pool(MAX, form, kernel_size=2), expected, name, strict=True)
        assert np.array_equal(form, x), name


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


def test_questions(face):
    verdict = face.validate("ascend.Pooling", (1, 3, 32, 32), kernel_size=3, stride=7)
    assert [violation.suggestion for violation in verdict.violations] == [6]
    assert face.validate(MAX, tensor(dtype="float16"), kernel_size=(2, 2)).output.dtype == "float16"
    assert face.translate(MAX, "onnx.MaxPool", tensor(), kernel_size=2).steps[0].params["strides"] == [2, 2]
    with pytest.raises(poolserve.UnknownOperator, match=MAX):
        face.validate("maxpool2d", kernel_size=2)


def test_a_torch_tensor_gives_what_torch_gives(face, torch):
    x = torch.randn(2, 3, 9, 8, generator=torch.Generator().manual_seed(0))
    layer = torch.nn.MaxPool2d(3, 2, 1, return_indices=True)
    params = {"kernel_size": 3, "stride": 2, "padding": 1}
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
    pooled = torch.nn.MaxPool2d(2)(leaf)
    pooled.backward(y.bfloat16())
    assert face.backward(torch.nn.MaxPool2d(2), leaf, pooled).equal(leaf.grad)
    assert face.pool(MAX, x.bfloat16(), kernel_size=2, cast=torch.float32).equal(y.bfloat16().float())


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
    layer = torch.nn.MaxPool2d(3, 2, ceil_mode=True)
    x = torch.from_numpy(tensor())
    assert torch.equal(face.pool(layer, x), layer(x))
    assert face.validate(layer, x).output.shape == list(layer(x).shape)
    assert face.translate(layer, "onnx", "N,3,H,W", torch.half).steps[0].params["ceil_mode"] == 1
    assert_array_equal(face.pool("F.avg_pool2d(x, 2)", [[[1, 2], [3, 4]]]), np.float32([[[2.5]]]), strict=True)
    with pytest.raises(ValueError, match="would round"):
        face.pool(layer, [[[2**24 + 1] * 3] * 3])
    with pytest.raises(poolserve.RuleError) as refusal:
        face.pool("ascend.Pooling", x, kernel_size=2)
    assert refusal.value.__notes__ == ["pass cast='float16'"]


def test_the_two_tolerances_add_up(face):
    x = np.ones((1, 2, 2), np.float32)
    observed = np.full((1, 1, 1), 1.15, np.float32)
    assert face.compare(MAX, x, observed, kernel_size=2, rtol=0.1, atol=0.1).match
    assert not face.compare(MAX, x, observed, kernel_size=2, rtol=0.1).match
    assert not face.compare(MAX, x, observed, kernel_size=2, atol=0.1).match


def test_the_fix_for_two_mistakes_has_the_parameters_of_both(face):
    x = tensor(1, 3, 16, 16)
    observed = face.pool(MAX, x, kernel_size=4, stride=3, padding=1)
    cause = face.compare(MAX, x, observed, kernel_size=3, stride=2, padding=1).causes[0]
    assert cause.fix_params == {"kernel_size": 3, "stride": 2}


def test_verdicts_and_kinds_print_as_their_words(face):
    port = face.translate(MAX, "keras", [1, 1, 4, 4], kernel_size=2)
    assert isinstance(port, poolserve.Translation)
    assert str([port.verdict, port.caveats[0].id]) == "['exact', 'nan']"
