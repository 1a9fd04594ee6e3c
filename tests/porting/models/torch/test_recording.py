"""Which pooling calls are found in a module, and under which names."""

import pytest

import poolserve
from poolserve.schemas.messages.findings import Unknown
from tests.support.torch_modules import Calls, Net, functional, image, names_in, nn, torch


def test_every_call_is_found_in_order_and_its_code_gives_its_result():
    x = torch.randn(2, 3, 12, 12)
    layers = poolserve.check(Net(), x, target="torch").layers
    assert [(layer.name, layer.output.shape[-1], layer.verdict) for layer in layers] == [
        ("stem.3", 12, "exact"),
        ("stem.3#2", 12, "exact"),
        ("max_pool2d", 6, "exact"),
        ("max_unpool2d", 12, "exact"),
        ("avg_pool2d", 1, "exact"),
        ("pyramid.0", 5, "exact"),
        ("pyramid.1", 6, "exact"),
    ]
    scope = {}
    exec(layers[4].code, scope)
    assert torch.allclose(scope["pool"](x), functional.avg_pool2d(x, 12, divisor_override=5), atol=1e-5)


def test_a_module_on_the_meta_device_gives_the_same_report():
    with torch.device("meta"):
        net = nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(3, 2), nn.AdaptiveAvgPool2d(1))
    report = poolserve.check(net, image().to("meta"))
    assert len(report.layers) == 2
    assert report == poolserve.check(net.to_empty(device="cpu"), image())


@pytest.mark.filterwarnings("ignore")
def test_compiled_and_traced_code_gives_the_report_of_its_source():
    def never(graph, inputs):
        raise AssertionError("it was compiled")

    net = Net()
    x = torch.randn(2, 3, 12, 12)
    expected = poolserve.check(net, x)
    assert poolserve.check(torch.compile(net, backend=never), x) == expected
    net.stem = torch.compile(net.stem[3], backend=never)
    assert names_in(nn.Sequential(net.stem)) == ["0"]
    net = Net()
    net.compile(backend=never)
    assert poolserve.check(net, x) == expected
    assert net.calls.item() == 0
    halve = torch.compile(lambda self, x: functional.avg_pool2d(x, 2), backend=never)
    assert names_in(Calls(halve)) == ["avg_pool2d"]
    assert names_in(torch.fx.symbolic_trace(nn.Sequential(nn.ReLU(), nn.LPPool2d(2, 2)))) == ["1"]


@pytest.mark.filterwarnings("ignore")
def test_the_branch_that_torch_cond_takes_is_seen():
    def forward(self, x):
        branches = (lambda x: functional.max_pool2d(x, 2), lambda x: functional.avg_pool2d(x, 2))
        return torch.cond(x.max() > 0, *branches, (x,))

    assert names_in(Calls(forward)) == ["max_pool2d"]


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_function_without_pooling_is_run():
    swish = torch.jit.CompilationUnit("def swish(x):\n    return x * x.sigmoid()\n").swish
    assert names_in(Calls(lambda self, x: functional.max_pool2d(swish(x), 2))) == ["max_pool2d"]


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantised_pooling_is_unknown_and_not_invalid():
    class Quantised(nn.Module):
        def forward(self, x):
            return functional.max_pool2d(torch.quantize_per_tensor(x, 0.1, 0, torch.quint8), 2)

    [layer] = poolserve.check(Quantised(), torch.randn(1, 1, 4, 4)).layers
    assert layer.verdict == "unknown"
    assert layer.unknown_because is Unknown.UNSUPPORTED
    assert "quantised" in layer.reason


def test_a_call_within_a_submodule_is_named_after_both():
    block = Calls(lambda self, x: functional.max_pool2d(self.inner(x), 2), inner=nn.AvgPool2d(1))
    assert names_in(nn.Sequential(block)) == ["0.inner", "0.max_pool2d"]


def test_parameters_are_read_by_name_without_tensors_and_defaults():
    def forward(self, x):
        return functional.max_pool2d(input=x, kernel_size=2, padding=0, ceil_mode=True, return_indices=True)

    [layer] = poolserve.check(Calls(forward), image().numpy()).layers
    assert layer.operator == "torch.nn.MaxPool2d"
    assert layer.params == {"kernel_size": 2, "ceil_mode": True, "return_indices": True}


def test_the_low_level_unpooling_is_unknown():
    net = Calls(lambda self, x: torch.ops.aten.max_unpool2d(x, torch.zeros_like(x).long(), [16, 16]))
    [layer] = poolserve.check(net, image()).layers
    assert layer.unknown_because is Unknown.RUN_TIME_PARAMETER
    assert layer.params == {}
