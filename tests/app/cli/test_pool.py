import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from poolserve.core.tensors import npy
from tests.app.cli.process import command, on_terminal
from tests.app.wire import halved
from tests.support.messages import from_npy, tensor, to_npy

POOL = "pool torch.nn.MaxPool2d"
HALVE = f"{POOL} x.npy -o y.npy kernel_size=2"
X = tensor()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


GOOD_FILES = {
    "plain": to_npy(X),
    "Fortran": to_npy(np.asfortranarray(X)),
    "big-endian": to_npy(X.astype(">f4")),
    "format 3.0": saved(np.lib.format.write_array, X, (3, 0)),
    "npz": saved(np.savez, X),
    "compressed npz": saved(np.savez_compressed, features=X),
}
BAD_FILES = {
    "empty": b"",
    "not an npy file": b"1,2,3,4,5,6,7,8\n",
    "cut short": to_npy(X)[:-1],
    "too long": to_npy(X) * 2,
    "object": to_npy(np.array({"x": X})),
    "['a', 'b']": saved(np.savez, a=X, b=X),
    "damaged": saved(np.savez, X)[:-30],
}


@pytest.fixture(params=["in process", "service"])
def pool(request, run, server):
    return run if request.param == "in process" else lambda line: run(f"{line} --url {server.url}")


@pytest.mark.parametrize("kind", GOOD_FILES)
def test_files_as_people_save_them(pool, kind):
    Path("x.npy").write_bytes(GOOD_FILES[kind])
    assert pool(HALVE) == (0, "y.npy: output float32 1x2x3x4\n", "")
    assert Path("y.npy").read_bytes() == to_npy(halved(X))


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(run, cause):
    Path("x.npy").write_bytes(BAD_FILES[cause])
    status, _, message = run(HALVE)
    assert status == 3
    assert message.startswith("error: cannot read x.npy: ")
    assert cause in message


def test_indices_go_to_an_npz_file_that_unpooling_reads(pool):
    refused = pool(f"{HALVE} return_indices=true")
    assert refused.status == 2
    assert refused.err == "error: a .npy file cannot hold indices too: use -o y.npz\n"
    reply = pool(f"{POOL} x.npy -o y.npz kernel_size=2 return_indices=true --json").json
    assert reply["indices"] == {"shape": [1, 2, 3, 4], "dtype": "int64"}
    pooled = from_npy(Path("y.npz").read_bytes())
    np.save("y.npy", pooled["output"])
    np.save("i.npy", pooled["indices"].astype(np.int32))
    for source in ("y.npz", "y.npy --indices i.npy", "y.npy --indices y.npz"):
        assert pool(f"pool torch.nn.MaxUnpool2d {source} -o z.npy kernel_size=2").status == 0
        assert_array_equal(np.load("z.npy"), X * (halved(X).repeat(2, 2).repeat(2, 3) == X))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("pool ascend.Pooling x.npy -o y.npy kernel_size=2", 1, "try --cast float16"),
        ("pool ascend.Pooling x.npy -o y.npy kernel_size=2 --cast float16", 0, "float16 1x2x5x7"),
        (f"{HALVE} --cast uint8", 1, "does not fit uint8"),
        (f"{HALVE} --device cuda:9", 1, "no device 'cuda:9'"),
        ("pool torch.nn.MaxUnpool2d x.npy -o y.npy kernel_size=2", 1, "--indices"),
        ("pool torch.nn.MaxUnpool2d x.npy --indices far.npy -o y.npy kernel_size=2", 1, "indices holds 999"),
        (f"{POOL} x.npy -o absent/y.npy kernel_size=2", 3, "cannot write absent/y.npy"),
        (f"{POOL} x.npy -o . kernel_size=2", 3, "Is a directory"),
    ],
)
def test_refusals(both, line, status, words):
    np.save("far.npy", np.full(X.shape, 999))
    result = both(line)
    assert result.status == status
    assert words in result.out + result.err
    assert Path("y.npy").exists() == (not status)


@pytest.mark.parametrize("order", "CF")
def test_a_large_average_is_the_same_either_way(run, tight, order):
    np.save("x.npy", np.asarray(tensor(3, 40, 150, 150), order=order))
    line = "pool torch.nn.AvgPool2d x.npy kernel_size=5 stride=1 padding=2 -o"
    assert run(f"{line} here.npy").status == run(f"{line} there.npy --url {tight.url} --api-key sesame").status == 0
    # A tensor's last plane can be summed in another order, and each piece has one.
    np.testing.assert_allclose(np.load("here.npy"), np.load("there.npy"), rtol=0, atol=1e-5, strict=True)


def test_replacing_keeps_the_link_and_the_mode(run):
    Path("x.npy").chmod(0o640)
    Path("y.npy").symlink_to("x.npy")
    assert run(HALVE).status == 0
    assert_array_equal(np.load("x.npy"), halved(X))
    assert Path("y.npy").is_symlink()
    assert Path("x.npy").stat().st_mode & 0o777 == 0o640


def assert_only_the_old_file_is_left():
    assert sorted(os.listdir()) == ["x.npy", "y.npy"]
    assert Path("y.npy").read_text() == "old"


@pytest.mark.parametrize(("mishap", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 3)])
def test_an_unfinished_write_leaves_the_old_file_and_no_litter(run, monkeypatch, mishap, status):
    def write(array):
        yield b"half"
        raise mishap

    Path("y.npy").write_text("old")
    monkeypatch.setattr(npy, "write", write)
    assert run(HALVE).status == status
    assert_only_the_old_file_is_left()


def test_being_terminated_during_a_write_is_like_ctrl_c(run):
    Path("y.npy").write_text("old")
    before = (
        "import signal, time\nfrom poolserve.core.tensors import npy\n"
        "def write(array):\n yield b'half'\n signal.raise_signal(signal.SIGTERM)\n time.sleep(30)\nnpy.write = write"
    )
    assert subprocess.run(command(HALVE, before), capture_output=True).returncode == 130
    assert_only_the_old_file_is_left()


def test_pipes(run, monkeypatch):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(to_npy(X))))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written))
    result = run(f"{POOL} - -o - kernel_size=2")
    assert result.err == ""
    assert written.getvalue() == to_npy(halved(X))


def test_a_gpu_is_used_on_request(run):
    pytest.importorskip("numba_cuda")
    subprocess.run(command(f"{HALVE} --device cuda:0"), env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True)
    assert_array_equal(np.load("y.npy"), halved(X))


def test_long_work_shows_a_bar_on_a_terminal(run):
    impatient = "from poolserve.app.cli import terminal; terminal._PATIENCE_SECONDS = 0"
    Path("x.npy").rename("[red]x.npy")
    screen = on_terminal(command(HALVE.replace("x.npy", "[red]x.npy"), impatient))
    assert "pooling [red]x.npy" in screen
    assert "100%" in screen
