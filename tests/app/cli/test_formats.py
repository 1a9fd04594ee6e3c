"""Tensors in the files that people have."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.app.wire import halved

X = np.arange(48, dtype=np.float16).reshape(1, 2, 4, 6)
HALVE = "pool 'F.max_pool2d(x, 2)'"


def test_a_raw_dump_in_and_out(both):
    X.tofile("x.bin")
    assert both(f"{HALVE} x.bin --shape 1,2,4,6 --dtype fp16 -o y.bin").status == 0
    assert Path("y.bin").read_bytes() == halved(X).tobytes()
    assert both("pool ascend.Pooling x.bin --shape 1x2x4x6 kernel_size=2 stride=2 -o y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), halved(X), strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_raw_indices(run, dtype):
    np.array([5, 7], "float32").tofile("y.bin")
    np.array([1, 2], dtype).tofile("i.bin")
    assert run("pool torch.nn.MaxUnpool1d y.bin --indices i.bin --shape 1,2 kernel_size=2 -o z.json").status == 0
    assert Path("z.json").read_text() == "[[0.0,5.0,7.0,0.0]]"


@pytest.mark.parametrize("tensor", [onnx.numpy_helper.from_array(X), onnx.helper.make_tensor("x", 10, X.shape, X)])
def test_onnx_tensors_in_and_out(both, tensor):
    onnx.save_tensor(tensor, "x.pb")
    assert both("pool onnx.MaxPool x.pb kernel_shape=2,2 strides=2,2 -o y.pb").status == 0
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(onnx.load_tensor("y.pb")), halved(X), strict=True)
    assert "float16 1x2x4x6" in both("validate 'MaxPool2d(2, 2)' --like x.pb").out


def test_a_list_as_windows_saves_it(run):
    Path("x.txt").write_text(" [[[1, 2],\r\n [3, 4]]]\r\n")
    Path("x.json").write_text("[[[1, 2], [3, 4]]]", "utf-8-sig")
    for name in ("x.txt", "x.json"):
        assert run(f"{HALVE} {name} -o y.npy").out == "y.npy: output float32 1x1x1\n"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("x.bin -o y.npy", 3, "for a raw dump, give --shape and --dtype"),
        (
            "x.bin --shape 1,2,4,6 -o y.npy",
            3,
            "96 bytes, but float32 [1, 2, 4, 6] needs 192; they would fit --dtype float16",
        ),
        ("x.bin --shape N,2,4,6 -o y.npy", 2, "must be a number"),
        ("x.bin --shape 1,2,4,6 --dtype float -o y.npy", 3, "float32, float64"),
        ("x.npy --dtype half -o y.npy", 3, "--cast converts"),
        ("junk.pb -o y.npy", 3, "not an ONNX TensorProto"),
        ("outside.pb -o y.npy", 3, "holds its own data"),
        ("x.npy return_indices=true -o y.bin", 2, "use -o y.npz"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(run, line, status, words):
    X.tofile("x.bin")
    Path("junk.pb").write_bytes(b"\xff" * 9)
    outside = onnx.numpy_helper.from_array(X)
    onnx.external_data_helper.set_external_data(outside, "x.bin")
    Path("outside.pb").write_bytes(outside.SerializeToString())
    result = run(f"{HALVE} {line}")
    assert result.status == status, result.err
    assert words in result.err, result.err


def test_a_table_as_input(run):
    Path("x.csv").write_text("1,2,3,-inf\r\n5, 6.5, 7, 8,\r\n", "utf-8-sig")
    assert run("pool 'F.max_pool1d(x, 2)' x.csv -o y.json").status == 0
    assert Path("y.json").read_text() == "[[2.0,3.0],[6.5,8.0]]"
    Path("x.csv").write_text("1,2\n3,4\n")  # as long as four float16 cells
    assert run(f"{HALVE} x.csv --shape 1,2,2 --dtype float16 -o y.json").status == 0
    assert Path("y.json").read_text() == "[[[4.0]]]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2", "line 1 holds 'a'"),
        ("1,,2", "holds ''"),
        ("1,5;2,5", "decimals"),
        ("1,2\n3", "ragged"),
        ("#", "no numbers"),
    ],
)
def test_a_table_that_is_not_plain_numbers_is_refused(run, text, words):
    Path("x.csv").write_text(text)
    result = run("pool 'F.max_pool1d(x, 2)' x.csv -o y.npy")
    assert result.status == 3
    assert words in result.err


def test_an_image_in_the_other_layout_gets_a_note(run):
    np.save("image.npy", np.zeros((32, 48, 3), np.uint8))
    assert "looks channels-last" in run(f"{HALVE} image.npy -o y.npy").err


def test_each_command_advises_its_own_option(both):
    for line, option in (
        ("pool ascend.Pooling x.npy -o y.npy", "--cast"),
        ("validate ascend.Pooling --like x.npy", "--dtype"),
        ("translate ascend.Pooling torch --like x.npy", "--dtype"),
    ):
        result = both(f"{line} kernel_size=2")
        assert [each.strip() for each in (result.out + result.err).splitlines() if "try" in each] == [
            f"try {option} float16"
        ]


def test_the_version(run):
    assert run("--version")[:2] == (0, "poolserve 0.1.0\n")
