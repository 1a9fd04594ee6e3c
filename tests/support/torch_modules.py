"""Small torch modules to check. Importing this skips a test file if torch is missing, except in CI."""

import os

import pytest

import poolserve

torch = __import__("torch") if "CI" in os.environ else pytest.importorskip("torch")
nn = torch.nn
functional = torch.nn.functional


class Net(nn.Module):
    """Pools in layers and in functions, and changes its own state as it runs."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(3), nn.Dropout(), nn.MaxPool2d(3, 1, 1))
        self.pyramid = nn.ModuleList([nn.AdaptiveAvgPool2d(5), nn.LPPool2d(2, 2)])
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        x = self.stem[3](self.stem(x + 0 * torch.rand(1)))
        self.last = x
        y, indices = functional.max_pool2d(x, 2, return_indices=True)
        x = functional.max_unpool2d(y, indices, 2, output_size=x.shape)
        return [functional.avg_pool2d(x, x.shape[2:], divisor_override=5), *(level(x) for level in self.pyramid)]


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
    """Return the names of the pooling layers that `check` finds."""
    if example is None:
        example = image()
    return [layer.name for layer in poolserve.check(module, example).layers]


def values_of(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}
