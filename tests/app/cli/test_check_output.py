"""`check -o`: what the command prints, and how it ends. The writing itself is tested with the library."""

import subprocess
import sys
from pathlib import Path

import pytest

from poolserve.porting.models.onnx import writing
from tests.app.cli.process import command
from tests.support.onnx_mending import COUNTED, SHAPE, assert_ported, folder_contents, mend, write_with_weights
from tests.support.onnx_text import HALVE, write

ASCEND = "check m.onnx --target ascend.onnx -o out.onnx"


def test_it_says_what_it_wrote(run):
    write(f"a = {COUNTED}(x) y = {HALVE}(a)")
    result = run(ASCEND)
    assert result.status == 0
    assert result.err == "wrote out.onnx, with 1 of 2 pooling nodes replaced\n"
    assert_ported(SHAPE)
    reply = run(f"{ASCEND} --json").json
    assert reply["written"] == "out.onnx"
    assert reply["replaced"] == 1
    assert reply["not_written"] is None


def test_it_asks_for_the_shape_that_a_port_needs(run):
    write("y = MaxPool<kernel_shape=[2,2,2]>(x)", "float[N,4,D,H,W] x")
    result = run(ASCEND)
    assert result.status == 1
    assert "try --shape" in result.out
    assert run(f"{ASCEND} --shape 2,4,5,6,7").status == 0


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--target ascend.onnx -o ./m.onnx", 2, "never overwritten"),
        ("--target torch -o out.onnx", 2, "only with --target onnx or ascend.onnx"),
        ("--target onnx -o out.json", 2, "would read out.json as text"),
        ("--target onnx -o -", 2, "not written to standard output"),
        ("--target onnx -o absent/out.onnx", 3, "cannot write absent/out.onnx"),
    ],
)
def test_a_wrong_output_is_refused_before_any_report(run, options, status, words):
    write(f"y = {HALVE}(x)")
    before = folder_contents()
    result = run(f"check m.onnx {options}")
    assert result.status == status
    assert words in result.err
    assert result.out == ""
    assert folder_contents() == before


@pytest.mark.parametrize(
    ("body", "opset", "status", "words"),
    [
        ("y = own.FancyPool(x)", 17, 3, "out.onnx is not written, as not every layer has an exact port"),
        ("y = MaxPool<kernel_shape=[9,9]>(x)", 17, 1, "out.onnx is not written, as not every layer"),
        (f"a = Swish(x) y = {HALVE}(a)", 24, 1, "out.onnx is not written: node a cannot go from opset 24 to 18"),
    ],
)
def test_a_refusal_to_write_follows_the_report(run, body, opset, status, words):
    write(body, opset=opset)
    result = run(f"{ASCEND} --json")
    assert result.status == status
    assert words in result.err
    assert words in result.json["not_written"]
    assert result.json["written"] is None
    assert len(result.json["layers"]) == 1
    assert not Path("out.onnx").exists()


def test_weights_that_do_not_load_are_blamed_on_the_input(run):
    write_with_weights()
    Path("w").unlink()
    result = run(ASCEND)
    assert result.status == 3
    assert "cannot read m.onnx: its weights in 'w' do not load" in result.err


def test_a_full_disk_is_blamed_on_the_output(run, monkeypatch):
    def fill_the_disk(staged, path):
        raise OSError(28, "No space left on device")

    write(f"y = {HALVE}(x)")
    monkeypatch.setattr(Path, "replace", fill_the_disk)
    result = run(f"{ASCEND} --json")
    assert result.status == 3
    assert result.json["not_written"] == "cannot write out.onnx: No space left on device"


def test_a_model_past_protobufs_limit_is_not_written(run, monkeypatch):
    write(f"y = {HALVE}(x)")
    monkeypatch.setattr(writing, "_LARGEST_MODEL", 10)
    result = run(ASCEND)
    assert result.status == 3
    assert "save it with external data first" in result.err


HUNG_UP = """
import os, pathlib, signal
from poolserve.app import cli
signal.signal(signal.SIGHUP, signal.SIG_DFL)
pathlib.Path.replace = lambda staged, path: os.kill(os.getpid(), signal.SIGHUP)
cli.main()
"""


@pytest.mark.usefixtures("run")
def test_a_hangup_leaves_the_old_model_and_no_new_weights():
    write_with_weights()
    mend(output="other/out.onnx")
    write_with_weights(seed=1)
    before = folder_contents()
    arguments = ["check", "m.onnx", "--target", "ascend.onnx", "-o", "other/out.onnx"]
    ended = subprocess.run([sys.executable, "-c", HUNG_UP, *arguments], capture_output=True)
    assert ended.returncode == 130
    assert folder_contents() == before


def test_a_model_with_sizes_that_vary_is_mended_without_loading_sympy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(f"a = {COUNTED}(x) y = {HALVE}(a)", "float[N,4,H,W] x", opset=20)
    before = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    ended = subprocess.run(command(ASCEND, before), capture_output=True, text=True, check=True)
    modules = ended.stderr.split()
    assert "onnx_ir" in modules
    assert "sympy.core" not in modules
    assert_ported(SHAPE)
