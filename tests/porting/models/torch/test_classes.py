"""The user's own classes in a module's copy: their state is copied, and they inherit as before."""

import abc
import types

from tests.support.torch_modules import Calls, functional, names_in, nn, torch, values_of

SEEN = {}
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
    enclosed_before = values_of(enclosed)
    shared_before = values_of(Base.shared)
    assert names_in(net) == ["max_pool2d"]
    assert values_of(enclosed) == enclosed_before
    assert values_of(Base.shared) == shared_before
    assert TABLE.tolist() == [1, 1]
    assert SEEN == {}
    assert Base.cache == {}
    assert Counts.calls == 0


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
