"""`check -o` with external weights: no model but the output may change, however it ends."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from poolserve.porting.models.onnx import writing as models
from tests.app.cli.test_check import write
from tests.app.cli.test_check_output import COUNTED, assert_ported, outputs

SHAPE = (1, 4, 8, 8)
ELSEWHERE = "check m.onnx --target ascend.onnx -o other/out.onnx"


def save_model(seed=0, opset=17):
    """Its weights are in the files `w` and `b`."""
    model = write(f"a = Conv(x, w, b) y = {COUNTED}(a)", opset=opset)
    rng = np.random.default_rng(seed)
    for name, shape in {"w": (9, 4, 3, 3), "b": (9,)}.items():
        Path(name).unlink(missing_ok=True)
        model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, "f"), name))
    onnx.save(model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    Path("other").mkdir(exist_ok=True)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("written", ["out.onnx", "other/out.onnx"])
def test_weights_stay_external(run, written):
    save_model(opset=20)
    assert run(f"check m.onnx --target ascend.onnx -o {written}").status == 0
    assert_ported(run, SHAPE, written=written)
    assert Path(written).stat().st_size < 1000


def test_no_weights_are_overwritten_by_the_model(run):
    save_model()
    run(ELSEWHERE)
    before = contents()
    for name in "w", "other/out.onnx.data":
        assert "never overwritten" in run(f"check m.onnx --target ascend.onnx -o {name}").err
    assert contents() == before


def test_a_renamed_model_keeps_its_weights(run):
    save_model()
    run(ELSEWHERE)
    Path("other/out.onnx").rename("other/first.onnx")
    first = outputs("other/first.onnx", SHAPE)
    save_model(seed=1)
    assert run(ELSEWHERE).status == 0
    assert_ported(run, SHAPE, written="other/out.onnx")
    np.testing.assert_array_equal(outputs("other/first.onnx", SHAPE), first)


def test_writing_again_makes_no_further_copy(run):
    save_model()
    run(ELSEWHERE)
    before = contents()
    assert run(ELSEWHERE).status == 0
    assert contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_not_taken_for_a_copy(run, link):
    save_model()
    shutil.copy("w", "same")
    link(Path("same").absolute(), "other/out.onnx.data")
    assert run(ELSEWHERE).status == 0
    assert_ported(run, SHAPE, written="other/out.onnx")


def test_an_output_that_is_a_link_leaves_the_linked_model_alone(run):
    save_model()
    shutil.copy("m.onnx", "kept.onnx")
    Path("other/out.onnx").symlink_to("../kept.onnx")
    assert run(ELSEWHERE).status == 0
    assert Path("kept.onnx").read_bytes() == Path("m.onnx").read_bytes()
    assert_ported(run, SHAPE, written="other/out.onnx")


def test_a_failed_write_changes_nothing(run, monkeypatch):
    def fill_the_disk_on_the_second(source, target, length):
        target.write(source.read())
        if source.name == "b":
            raise OSError(28, "No space left on device")

    save_model()
    run(ELSEWHERE)
    save_model(seed=1)
    before = contents()
    monkeypatch.setattr(models.shutil, "copyfileobj", fill_the_disk_on_the_second)
    result = run(f"{ELSEWHERE} --json")
    assert result.status == 3
    assert "No space left" in result.json["not_written"]
    assert contents() == before


SIGNALLED = """
import os, pathlib, sys
from poolserve.app import cli
replace, when, number = pathlib.Path.replace, sys.argv.pop(), int(sys.argv.pop())
def signalled(staged, path):
    if when == "after":
        replace(staged, path)
    os.kill(os.getpid(), number)
pathlib.Path.replace = signalled
cli.main()
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_hangup_leaves_the_old_model_or_the_new_one(run, when):
    save_model()
    run(ELSEWHERE)
    save_model(seed=1)
    before = contents()
    command = [sys.executable, "-c", SIGNALLED, *ELSEWHERE.split(), str(signal.SIGHUP.value), when]
    ended = subprocess.run(
        command, capture_output=True, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    assert ended.returncode == 130
    if when == "before":
        assert contents() == before
    else:
        assert_ported(run, SHAPE, written="other/out.onnx")


def link_out_of_the_folder(outside):
    Path("w").rename(outside / "secret")
    Path("w").symlink_to(outside / "secret")


DAMAGE = {
    "symbolic link": link_out_of_the_folder,
    "hard link": lambda outside: os.link("w", outside / "also"),
    "too short": lambda outside: os.truncate("w", 9 * 4 * 3 * 3 * 4 - 1),
    "absent": lambda outside: os.unlink("w"),
}


@pytest.mark.parametrize("written", ["out.onnx", "other/out.onnx"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_weights_that_do_not_load_stop_only_the_writing(run, tmp_path_factory, damage, written):
    save_model()
    DAMAGE[damage](tmp_path_factory.mktemp("outside"))
    before = contents()
    result = run(f"check m.onnx --target ascend.onnx -o {written} --json")
    assert result.status == 3
    assert "its weights in 'w' do not load" in result.err
    assert [layer["verdict"] for layer in result.json["layers"]] == ["exact"]
    assert contents() == before


def test_short_weights_of_no_stated_length_are_refused(run):
    save_model()
    model = onnx.load("m.onnx", load_external_data=False)
    del model.graph.initializer[0].external_data[1:]
    onnx.save(model, "m.onnx")
    assert run(ELSEWHERE).status == 0
    os.truncate("w", 64)
    assert "do not load" in run(ELSEWHERE).err
