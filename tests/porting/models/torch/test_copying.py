"""Checking a module changes neither it nor anything that it holds."""

import gc
import queue
import random
import threading
import weakref

import numpy as np
import pytest

import poolserve
from tests.support.torch_modules import Calls, Net, functional, image, names_in, nn, torch, values_of


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_its_input_and_the_random_state_are_left_as_they_were(fails):
    net = Net()
    x = torch.randn(2, 4 if fails else 3, 12, 12)
    net.stem[2].eval()

    def state():
        values = [tensor.tolist() for tensor in (x, torch.get_rng_state(), *net.state_dict().values())]
        return values, [(part.training, set(vars(part)), len(part._forward_hooks)) for part in net.modules()]

    before = state()
    if fails:
        with pytest.raises(RuntimeError):
            poolserve.check(net, x)
    else:
        poolserve.check(net, x)
    assert state() == before


def test_a_lazy_module_stays_lazy_and_an_unknown_pool_is_listed():
    net = nn.Sequential(nn.LazyConv2d(2, 1), nn.FractionalMaxPool2d(2, output_size=3))
    assert [layer.verdict for layer in poolserve.check(net, (torch.ones(1, 3, 8, 8),)).layers] == ["unknown"]
    assert net[0].has_uninitialized_params()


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
    assert all(part.training for part in net.modules())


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
    assert outputs == []
    assert count == 0
    assert note.__defaults__ == ([],)
    assert SEEN == {}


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
        assert net.shapes == []
        assert net.history == {"inputs": []}
        assert net.array.item() == 0
        gc.collect()  # of the copy
        assert not net.log.closed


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


def test_a_hook_that_only_counts_is_copied_too():
    calls = 0

    def count(module, inputs):
        nonlocal calls
        calls += 1

    net = nn.MaxPool2d(2)
    net.register_forward_pre_hook(count)
    assert names_in(net) == ["max_pool2d"]
    assert calls == 0


def test_the_copy_of_a_plain_object_does_not_close_what_it_shares(tmp_path):
    class Journal:
        def __del__(self):
            self.file.close()

    journal = Journal()
    with open(tmp_path / "log", "w") as journal.file:
        assert names_in(Calls(lambda self, x: functional.max_pool2d(x, 2), journal=journal)) == ["max_pool2d"]
        gc.collect()  # of the copy
        assert not journal.file.closed


def test_the_state_of_a_librarys_class_is_a_copy():
    class Installed(nn.Module):
        __module__ = "torch.made_up"
        inputs = []  # noqa: RUF012

        def forward(self, x):
            self.inputs.append(x)
            return functional.max_pool2d(x, 2)

    assert names_in(Installed()) == ["max_pool2d"]
    assert Installed.inputs == []
