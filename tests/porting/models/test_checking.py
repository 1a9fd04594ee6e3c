"""`poolserve.check` on live torch modules, and on files."""

import abc
import copy
import os
import queue
import random
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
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


class Calls(nn.Module):
    """Its forward is `function(self, x)`, and its attributes are the keywords."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def image():
    return torch.linspace(-1, 1, 128).reshape(1, 2, 8, 8)


def names_in(module, example=None):
    return [layer.name for layer in poolserve.check(module, image() if example is None else example).layers]


def values_of(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


class Adapted(nn.Conv2d):
    """Folds an adapter into its weight for eval mode."""

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += -1 if mode else 1
        return super().train(mode)


def adapted():
    return Adapted(2, 2, 1)


def clamping():
    return Calls(lambda self, x: x + self.table(torch.arange(4)).sum(), table=nn.Embedding(4, 50, max_norm=1))


def quantisation_aware():
    block = nn.Sequential(torch.ao.quantization.QuantStub(), nn.Conv2d(2, 2, 1))
    block.qconfig = torch.ao.quantization.get_default_qat_qconfig()
    return torch.ao.quantization.prepare_qat(block)


def with_a_computed_weight():
    return nn.utils.weight_norm(nn.Conv2d(2, 2, 1))


def parametrised():
    return nn.utils.parametrizations.spectral_norm(nn.Conv2d(2, 2, 1))


def with_a_lambda_for_forward():
    norm = nn.BatchNorm2d(2)
    norm.forward = lambda x: x + norm.running_mean.add_(1).sum()
    return norm


def with_weak_references():
    norm = nn.BatchNorm2d(2)

    def forward(self, x):
        return x + self.reference().running_mean.add_(1).sum() + self.proxies[0].running_var.add_(1).sum()

    return Calls(forward, norm=norm, reference=weakref.ref(norm), proxies=[weakref.proxy(norm)])


def recurrent():
    return Calls(lambda self, x: self.lstm(x[0])[0][None], lstm=nn.LSTM(8, 8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        adapted,
        clamping,
        quantisation_aware,
        with_a_computed_weight,
        parametrised,
        with_a_lambda_for_forward,
        with_weak_references,
        recurrent,
    ],
)
def test_a_module_that_changes_itself_keeps_its_values(make):
    net = nn.Sequential(make(), nn.MaxPool2d(2))
    before = values_of(net)
    assert names_in(net) == ["1"]
    assert values_of(net) == before
    assert all(each.training for each in net.modules())


SEEN = {}


def note_globally(module, inputs, output):
    SEEN[module] = output


def test_hooks_run_but_what_they_write_to_is_a_copy():
    outputs = []
    count = 0

    def note(module, inputs, output, default=[]):  # noqa: B006
        nonlocal count
        count += 1
        outputs.append(output)
        default.append(output)

    net = nn.Sequential(nn.MaxPool2d(2))
    net[0].register_forward_pre_hook(lambda module, inputs: inputs[0][..., :6])
    net[0].register_forward_hook(note)
    net[0].register_forward_hook(note_globally)
    net.append(Calls(lambda self, x: self.keep(x), keep=outputs.append))
    assert poolserve.check(net, image()).layers[0].input.shape == [1, 2, 8, 6]
    assert (outputs, count, note.__defaults__, SEEN) == ([], 0, ([],), {})


def test_attributes_of_any_kind_are_left_alone(tmp_path):
    class Logged(nn.MaxPool2d):
        shapes = []  # noqa: RUF012

        def forward(self, x):
            with self.lock:
                self.shapes.append(x.shape)
                self.history["inputs"].append(x)
                self.array += torch.rand(1, generator=self.generator).item() + random.random() + np.random.rand()
            return super().forward(x) if self.activation is image else x

        def __del__(self):
            self.log.close()

    def random_states():
        return net.generator.get_state().tolist(), random.getstate(), str(np.random.get_state())

    net = Logged(2)
    vars(net).update(lock=threading.Lock(), history={"inputs": []}, array=np.zeros(1), generator=torch.Generator())
    with open(tmp_path / "log", "w") as net.log:
        net.activation = image
        before = random_states()
        assert names_in(net) == ["max_pool2d"]
        assert random_states() == before
        assert (net.shapes, net.history, net.array.item(), net.log.closed) == ([], {"inputs": []}, 0, False)


TABLE = torch.ones(2)


def test_what_the_methods_of_a_class_reach_is_a_copy():
    enclosed = nn.Embedding(4, 50, max_norm=1)

    class Counts:
        calls = 0

    class Base(nn.Module):
        shared = nn.Embedding(4, 50, max_norm=1)
        cache = {}  # noqa: RUF012

        def forward(self, x):
            self.shared(torch.arange(4))
            Base.cache["x"] = x
            return functional.max_pool2d(x, self.size)

        @property
        def size(self):
            TABLE.mul_(2)
            return 2

    class Derived(Base):
        @torch.no_grad()
        def forward(self, x):
            assert self.table is enclosed
            enclosed(torch.arange(4))
            self.note()
            return super().forward(x)

        @classmethod
        def note(cls):
            SEEN["class"] = cls
            Counts.calls += 1

    net = Derived()
    net.table = enclosed
    before = values_of(enclosed), values_of(Base.shared)
    assert names_in(net) == ["max_pool2d"]
    assert (values_of(enclosed), values_of(Base.shared)) == before
    assert (TABLE.tolist(), SEEN, Base.cache, Counts.calls) == ([1, 1], {}, {}, 0)


def test_copied_classes_inherit_as_their_originals_do():
    elsewhere = types.ModuleType("elsewhere")  # what is reached through it is not copied
    elsewhere.registered = []

    class Base(nn.MaxPool2d, abc.ABC):
        def __init_subclass__(cls):
            elsewhere.registered.append(cls.__name__)

        def forward(self, x):
            return super().forward(x)

    class Left(Base):
        def forward(self, x):
            return functional.avg_pool2d(super(Left, self).forward(x), 1)  # noqa: UP008

    class Right(Base):
        def forward(self, x):
            return functional.lp_pool2d(super().forward(x), 2, 1)

    class Both(Left, Right):
        def forward(self, x):
            assert type(self) is Both
            assert isinstance(self, elsewhere.Left)
            assert isinstance(elsewhere.Left(2), Left | Right)
            assert not isinstance(Left(2), Right)
            return super().forward(x)

    elsewhere.Left = Left
    assert names_in(Both(2)) == ["max_pool2d", "lp_pool2d", "avg_pool2d"]
    assert elsewhere.registered == ["Left", "Right", "Both"]


def test_an_installed_class_may_extend_one_of_the_users():
    source = "class Installed(Calls):\n def forward(self, x): return pool(super().forward(x), 1)"
    scope = {"__name__": "installed", "Calls": Calls, "pool": functional.max_pool2d}
    exec(compile(source, "site-packages/installed.py", "exec"), scope)
    assert names_in(scope["Installed"](lambda self, x: x)) == ["max_pool2d"]


def test_a_lazy_layer_of_the_users_may_change_its_class():
    class Lazy(nn.LazyConv2d):
        pass

    assert names_in(nn.Sequential(Lazy(2, 1), nn.MaxPool2d(2))) == ["1"]


def test_a_queue_is_copied_and_never_waited_on():
    net = Calls(lambda self, x: self.sizes.put(functional.max_pool2d(x, self.sizes.get())), sizes=queue.Queue())
    net.sizes.put(2)
    assert names_in(net) == ["max_pool2d"]
    assert net.sizes.get_nowait() == 2
    with pytest.raises(TypeError, match="waits on a queue"):
        names_in(net)


@pytest.mark.parametrize("order", [("whole", "part"), ("part", "whole")])
def test_a_small_view_stays_on_its_buffer(order):
    def forward(self, x):
        self.whole += 1
        return functional.max_pool2d(x, int(self.part[0]))

    whole = torch.ones(100)
    tensors = {"whole": whole, "part": whole[4:8]}
    net = Calls(forward, **{name: tensors[name] for name in order})
    assert poolserve.check(net, image()).layers[0].params["kernel_size"] == 2
    assert whole.sum() == 100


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


def test_tensors_inside_containers_are_left_alone():
    def forward(self, x):
        return functional.max_pool2d(x.pop()["image"].relu_(), 2)

    batch = [{"image": image()}]
    assert names_in(Calls(forward), batch) == ["max_pool2d"]
    assert names_in(Calls(forward), {"x": batch}) == ["max_pool2d"]
    assert batch[0]["image"].equal(image())


def test_the_copy_keeps_ties_and_takes_no_more_than_it_needs():
    def forward(self, x):
        assert self.first is self.second
        assert self.first.data_ptr() == self.transposed.data_ptr() != address
        assert self.first.grad is None
        assert x.untyped_storage().nbytes() == x.nbytes
        return functional.max_pool2d(x, 2)

    weight = nn.Parameter(torch.ones(3, 4))
    weight.grad = torch.ones(3, 4)
    address = weight.data_ptr()
    net = Calls(forward, first=weight, second=weight, transposed=nn.Parameter(weight.data.T))
    assert names_in(net, torch.ones(100, 2, 8, 8)[:1]) == ["max_pool2d"]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_buffer(layout):
    net = Calls(lambda self, x: functional.avg_pool1d(self.graph @ x[0, 0], 2))
    net.register_buffer("graph", torch.eye(8).to_sparse(layout=layout))
    assert names_in(net) == ["avg_pool1d"]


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


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_function_without_pooling_is_run():
    swish = torch.jit.CompilationUnit("def swish(x):\n    return x * x.sigmoid()\n").swish
    assert names_in(Calls(lambda self, x: functional.max_pool2d(swish(x), 2))) == ["max_pool2d"]


def test_a_layer_on_another_thread_is_refused_by_name():
    with ThreadPoolExecutor(1) as threads:
        net = Calls(lambda self, x: threads.submit(self.pool, x).result(), pool=nn.MaxPool2d(2))
        with pytest.raises(TypeError, match="pool runs on another thread"):
            names_in(net)


def test_a_file_with_or_without_an_example():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    for example, size in (None, 111), (torch.ones(1, 3, 100, 100), 49), ({"data_0": [1, 3, 64, 64]}, 31):
        first, *_ = poolserve.check(path, example, "keras").layers
        assert (first.input.shape[-1], first.verdict, "import keras" in first.code) == (size, "exact", True)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantised_pooling_is_unknown_and_not_invalid():
    class Quantised(nn.Module):
        def forward(self, x):
            return functional.max_pool2d(torch.quantize_per_tensor(x, 0.1, 0, torch.quint8), 2)

    [layer] = poolserve.check(Quantised(), torch.randn(1, 1, 4, 4)).layers
    assert layer.verdict == "unknown"
    assert "quantised" in layer.reason
