import numpy as np
import pytest

import poolserve
from benchmarks.messages import tensor

OPERATOR = "torch.nn.AvgPool2d"
LAYER = {"kernel_size": 3, "stride": 2, "padding": 1}
WORDS = "kernel_size=3 stride=2 padding=1"
X = tensor(1, 3, 6, 8)


def pooled(**changed):
    return poolserve.pool(OPERATOR, X, **LAYER | changed)


def test_only_a_match_exits_with_0(both):
    np.save("x.npy", X)
    np.save("right.npy", pooled())
    np.save("wrong.npy", pooled(count_include_pad=False))
    assert both(f"compare {OPERATOR} x.npy right.npy {WORDS}").status == 0
    found = both(f"compare {OPERATOR} x.npy wrong.npy {WORDS}")
    assert found.status == 1
    assert "fix: count_include_pad=True" in found.out
    assert both(f"compare {OPERATOR} x.npy wrong.npy {WORDS} --atol 9 --json").json["match"]


@pytest.mark.parametrize(
    ("observed", "words"),
    [
        (pooled(), "match\n"),
        (pooled().astype(np.float16), "[precision]"),
        (pooled().transpose(0, 2, 3, 1).copy(), "the values agree"),
        (pooled(ceil_mode=True).astype(np.float16), "[rounding, precision]"),
        (pooled(padding=0), "there is no padding"),
        (pooled(ceil_mode=True) + 1, "would fit 1x3x4x5"),
    ],
)
def test_raw_dumps(both, observed, words):
    X.tofile("x.bin")
    observed.tofile("y.bin")
    shape = ",".join(map(str, X.shape))
    assert words in both(f"compare {OPERATOR} x.bin y.bin {WORDS} --shape {shape} --dtype float32").out
