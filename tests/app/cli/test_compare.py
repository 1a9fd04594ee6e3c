from functools import partial
from pathlib import Path

import numpy as np
import pytest

import poolserve
from poolserve.core.tensors import documents
from poolserve.porting.comparison import comparer
from tests.support.messages import tensor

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
    result = both(f"compare {OPERATOR} x.npy wrong.npy {WORDS}")
    assert result.status == 1
    assert "fix: count_include_pad=True" in result.out
    assert both(f"compare {OPERATOR} x.npy wrong.npy {WORDS} --atol 9 --json").json["match"]


def test_the_report_lists_each_cause_or_says_that_there_is_none(run):
    np.save("x.npy", X)
    np.save("y.npy", poolserve.pool("torch.nn.MaxPool2d(3, 2, ceil_mode=True)", X))
    assert run("compare torch.nn.MaxPool2d x.npy y.npy kernel_size=3 stride=2").out.splitlines()[:4] == [
        "mismatch: the shape is 1x3x3x4, but the layer gives 1x3x2x3",
        "  cause: the output's size is rounded up [rounding]",
        "    fix: ceil_mode=False",
        "  or: the padding is SAME, with an odd cell last [padding]",
    ]
    np.save("x.npy", np.array([[[3, 4, 1, 1, 1]]], np.float32))
    np.save("y.npy", np.array([[[4, 3, np.nan, np.inf, np.inf]]], np.float32))
    assert run("compare torch.nn.MaxPool1d x.npy y.npy kernel_size=1").out.splitlines()[1:] == [
        "  5 cells differ; largest error 1, or 0.333 of the value, cosine 0.96",
        "    1 of them by a NaN",
        "    2 of them by an infinity",
        "  No convention, nor any two together, gives this output.",
    ]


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


@pytest.mark.parametrize(("name", "separator"), [("y.csv", ","), ("y.tsv", "\t"), ("y.txt", " "), ("y.out", ";")])
def test_a_table_is_read_as_numbers(both, name, separator):
    np.save("x.npy", X)
    np.savetxt(name, pooled().reshape(-1, 4), delimiter=separator, header="pooled")
    assert both(f"compare {OPERATOR} x.npy {name} {WORDS}").status == 0
    np.savetxt(name, pooled(count_include_pad=False).reshape(-1, 4), delimiter=separator)
    result = both(f"compare {OPERATOR} x.npy {name} {WORDS}")
    assert "fix: count_include_pad=True" in result.out
    assert "is read as" not in result.err


def test_only_a_raw_dump_is_tried_in_other_dtypes(run):
    np.save("x.npy", X)
    np.save("y.npy", pooled().ravel().view(np.float16))
    result = run(f"compare {OPERATOR} x.npy y.npy {WORDS}")
    assert result.status == 1
    assert "is read as" not in result.err


@pytest.mark.parametrize("form", documents.FORMS)
def test_a_json_reply_brings_its_indices(both, form):
    np.save("x.npy", X)
    output, indices = poolserve.pool("torch.nn.MaxPool2d", X, return_indices=True, **LAYER)
    for offset, words in ((0, "match\n"), (1, f"{output.size} of them in the index alone")):
        _, pieces = documents.write({"output": output, "indices": indices + offset}, form)
        Path("y.json").write_bytes(b"".join(pieces))
        result = both(f"compare torch.nn.MaxPool2d x.npy y.json {WORDS}")
        assert result.status == offset
        assert words in result.out


def test_a_number_that_the_layer_cannot_give_is_a_mismatch(run):
    np.save("x.npy", np.array([[[1, 2]]], np.int8))
    Path("y.json").write_text("[[[1.5]]]")
    assert "it takes the average" in run("compare torch.nn.MaxPool1d x.npy y.json kernel_size=2").out


def test_a_search_that_ran_out_of_time_does_not_claim_to_have_tried_everything(run, monkeypatch):
    monkeypatch.setattr(comparer, "_SLICE_SECONDS", -1)  # so that time is looked at after every step
    monkeypatch.setattr(comparer, "Comparer", partial(comparer.Comparer, most_seconds=0))
    x = tensor(1, 3, 16, 16)
    np.save("x.npy", x)
    np.save("y.npy", poolserve.pool("torch.nn.MaxPool2d(4, 3, 1)", x))
    result = run("compare torch.nn.MaxPool2d x.npy y.npy kernel_size=3 stride=2 padding=1")
    assert result.status == 1
    assert "time limit ended the search" in result.out
    assert "No convention" not in result.out
