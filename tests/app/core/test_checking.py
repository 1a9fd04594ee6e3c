"""`poolserve.check` on live torch modules, and on files."""

import os
from pathlib import Path

import onnx
import pytest

import poolserve

torch = __import__("torch") if "CI" in os.environ else pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(3), nn.Dropout(), nn.MaxPool2d(3, 1, 1))
        self.pyramid = nn.ModuleList([nn.AdaptiveAvgPool2d(5), nn.LPPool2d(2, 2)])
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        self.last = x = self.stem[3](self.stem(x + 0 * torch.rand(1)))
        y, indices = functional.max_pool2d(x, 2, return_indices=True)
        x = functional.max_unpool2d(y, indices, 2, output_size=x.shape)
        return [functional.avg_pool2d(x, x.shape[2:], divisor_override=5), *(each(x) for each in self.pyramid)]


def test_every_call_is_found_in_order_and_its_code_gives_its_result():
    x = torch.randn(2, 3, 12, 12)
    layers = poolserve.check(Net(), x, target="torch").layers
    assert [(each.name, each.output.shape[-1], each.verdict) for each in layers] == [
        ("stem.3", 12, "exact"),
        ("stem.3#2", 12, "exact"),
        ("max_pool2d", 6, "exact"),
        ("max_unpool2d", 12, "exact"),
        ("avg_pool2d", 1, "exact"),
        ("pyramid.0", 5, "exact"),
        ("pyramid.1", 6, "exact"),
    ]
    exec(layers[4].code, scope := {})
    assert torch.allclose(scope["pool"](x), functional.avg_pool2d(x, 12, divisor_override=5), atol=1e-5)
    assert all("import mindspore" in each.code for each in poolserve.check(Net(), x, "mindspore").layers)


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_its_input_and_the_random_state_are_left_as_they_were(fails):
    net, x = Net(), torch.randn(2, 4 if fails else 3, 12, 12)
    net.stem[2].eval()

    def state():
        values = [each.tolist() for each in (x, torch.get_rng_state(), *net.state_dict().values())]
        return values, [(each.training, set(vars(each)), len(each._forward_hooks)) for each in net.modules()]

    before = state()
    if fails:
        with pytest.raises(RuntimeError):
            poolserve.check(net, x)
    else:
        poolserve.check(net, x)
    assert state() == before


def test_a_lazy_module_stays_lazy_and_an_unknown_pool_is_listed():
    net = nn.Sequential(nn.LazyConv2d(2, 1), nn.FractionalMaxPool2d(2, output_size=3))
    assert [each.verdict for each in poolserve.check(net, (torch.ones(1, 3, 8, 8),)).layers] == ["unknown"]
    assert net[0].has_uninitialized_params()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_cannot_be_looked_into_is_refused():
    with pytest.raises(TypeError, match="TorchScript"):
        poolserve.check(nn.Sequential(torch.jit.script(nn.MaxPool2d(2))), torch.ones(1, 1, 4, 4))
    with pytest.raises(TypeError, match="example_input"):
        poolserve.check(nn.MaxPool2d(2))


def test_a_file_with_or_without_an_example():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    for example, size in (None, 111), (torch.ones(1, 3, 100, 100), 49), ({"data_0": [1, 3, 64, 64]}, 31):
        first, *_ = poolserve.check(path, example, "keras").layers
        assert (first.input.shape[-1], first.verdict, "import keras" in first.code) == (size, "exact", True)
