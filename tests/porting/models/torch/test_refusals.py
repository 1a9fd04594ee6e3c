"""Modules whose calls cannot be seen, or that would write to what their copy does not own."""

import copy
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolserve
from tests.support.torch_modules import Calls, functional, image, names_in, nn, torch, values_of


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_cannot_be_looked_into_is_refused():
    with pytest.raises(TypeError, match="TorchScript"):
        poolserve.check(nn.Sequential(torch.jit.script(nn.MaxPool2d(2))), torch.ones(1, 1, 4, 4))
    with pytest.raises(TypeError, match="example_input"):
        poolserve.check(nn.MaxPool2d(2))


@pytest.mark.filterwarnings("ignore")
def test_an_exported_module_is_refused_by_name():
    program = torch.export.export(nn.Sequential(nn.AdaptiveAvgPool2d(1)), (image(),))
    with pytest.raises(TypeError, match="the module is exported"):
        names_in(program.module())
    with pytest.raises(TypeError, match=r"^head\S* is exported"):
        names_in(Calls(lambda self, x: self.head(x), head=torch.export.unflatten(program)))
    with pytest.raises(TypeError, match="ExportedProgram"):
        names_in(program)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call",
    [
        "torch.max_pool2d(x, [2, 2])",
        "torch._C._nn.adaptive_avg_pool2d(x, [1, 1])",
        "torch.adaptive_avg_pool1d(x[0], [1])",
    ],
)
def test_pooling_in_a_scripted_function_is_refused_by_name(call):
    scripted = torch.jit.CompilationUnit(f"def shrink(x):\n    return {call}\n").shrink
    net = nn.Sequential(nn.MaxPool2d(2), Calls(lambda self, x: self.shrink(x), shrink=scripted))
    for _ in range(3):  # TorchScript optimises a function after its first runs
        with pytest.raises(TypeError, match=r"^1 pools inside TorchScript.*self\.shrink\(x\)"):
            names_in(net)


def test_a_layer_on_another_thread_is_refused_by_name():
    with ThreadPoolExecutor(1) as threads:
        net = Calls(lambda self, x: threads.submit(self.pool, x).result(), pool=nn.MaxPool2d(2))
        with pytest.raises(TypeError, match="pool runs on another thread"):
            names_in(net)


@pytest.mark.parametrize(
    "write",
    [
        lambda norm, x: norm.running_mean[:1].add_(1),
        lambda norm, x: torch.add(x[0, :, 0, 0], 1, out=norm.running_mean),
        lambda norm, x: torch._foreach_add_([norm.running_mean], 1),
        lambda norm, x: functional.batch_norm(x, norm.running_mean, norm.running_var, training=True),
    ],
)
def test_a_write_to_a_tensor_that_was_not_copied_is_refused_before_it_happens(write):
    elsewhere = types.ModuleType("elsewhere")
    elsewhere.norm = nn.BatchNorm2d(2)
    before = values_of(elsewhere.norm)
    with pytest.raises(TypeError, match=r"^0 would change a tensor that could not be copied"):
        names_in(nn.Sequential(Calls(lambda self, x: write(elsewhere.norm, x))))
    assert values_of(elsewhere.norm) == before


def test_tensors_that_the_run_makes_may_be_written():
    def forward(self, x):
        for made in torch.tensor([1.0]), torch.from_numpy(np.ones(1)), copy.deepcopy(x), x.to_sparse(), x.max(0)[0]:
            made.mul_(2)
        return functional.max_pool2d(x, 2)

    assert names_in(Calls(forward)) == ["max_pool2d"]


def test_a_module_cannot_hide_a_refusal_by_catching_it():
    elsewhere = types.ModuleType("elsewhere")
    elsewhere.count = torch.zeros(1)

    def forward(self, x):
        try:
            elsewhere.count.add_(1)
        except TypeError:
            return x

    with pytest.raises(TypeError, match="would change a tensor"):
        names_in(Calls(forward))


def test_a_write_on_entering_eval_mode_is_refused_too():
    elsewhere = types.ModuleType("elsewhere")
    elsewhere.count = torch.zeros(1)

    class Counting(nn.MaxPool2d):
        def train(self, mode=True):
            elsewhere.count.add_(1)

    with pytest.raises(TypeError, match="would change a tensor"):
        names_in(Counting(2))
    assert elsewhere.count.item() == 0
