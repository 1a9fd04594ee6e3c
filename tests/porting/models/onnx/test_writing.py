"""Writing a model and its external weights: no model but the output may change, however it ends."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import poolserve
from poolserve.porting.models.checking import report_on
from poolserve.porting.models.onnx import writing
from poolserve.porting.models.onnx.file import ModelError
from poolserve.porting.models.onnx.model import Model
from poolserve.schemas.targets import find_target
from tests.support.onnx_mending import (
    COUNTED,
    SHAPE,
    assert_ported,
    folder_contents,
    mend,
    outputs,
    write_with_weights,
)
from tests.support.onnx_text import write

ELSEWHERE = "other/out.onnx"


def test_a_model_that_was_read_once_can_be_written_for_two_targets_without_its_file():
    original = write(f"a = Gelu(x) y = {COUNTED}(a)", opset=20)
    model = Model(Path("m.onnx"))
    Path("m.onnx").unlink()
    for name in ("ascend.onnx", "onnx"):
        target = find_target(name)
        writing.write_model(model, report_on(model, poolserve, target), target, Path("out.onnx"))
    assert onnx.load("out.onnx") == original


def test_a_target_that_reads_no_onnx_gets_no_model():
    write(f"y = {COUNTED}(x)")
    with pytest.raises(ValueError, match="torch does not read ONNX"):
        mend("torch")


@pytest.mark.parametrize("output", ["out.onnx", ELSEWHERE])
def test_weights_stay_external(output):
    write_with_weights(opset=20)
    mend(output=output)
    assert_ported(SHAPE, written=output)
    assert Path(output).stat().st_size < 1000
    assert Path(f"{output}.data").exists() == (output == ELSEWHERE)


@pytest.mark.parametrize("output", ["m.onnx", "w", "other/out.onnx.data"])
def test_neither_the_input_nor_any_weights_are_overwritten(output):
    write_with_weights()
    mend(output=ELSEWHERE)
    before = folder_contents()
    with pytest.raises(writing.OutputError, match="never overwritten"):
        mend(output=output)
    assert folder_contents() == before


def test_a_renamed_model_keeps_its_weights():
    write_with_weights()
    mend(output=ELSEWHERE)
    Path(ELSEWHERE).rename("other/first.onnx")
    first_outputs = outputs("other/first.onnx")
    write_with_weights(seed=1)
    mend(output=ELSEWHERE)
    assert_ported(SHAPE, written=ELSEWHERE)
    np.testing.assert_array_equal(outputs("other/first.onnx"), first_outputs)


def test_writing_again_makes_no_further_copy():
    write_with_weights()
    mend(output=ELSEWHERE)
    before = folder_contents()
    mend(output=ELSEWHERE)
    assert folder_contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_not_taken_for_a_copy(link):
    write_with_weights()
    shutil.copy("w", "same")
    link(Path("same").absolute(), "other/out.onnx.data")
    mend(output=ELSEWHERE)
    assert_ported(SHAPE, written=ELSEWHERE)


def test_an_output_that_is_a_link_leaves_the_linked_model_alone():
    write_with_weights()
    shutil.copy("m.onnx", "kept.onnx")
    Path(ELSEWHERE).symlink_to("../kept.onnx")
    mend(output=ELSEWHERE)
    assert Path("kept.onnx").read_bytes() == Path("m.onnx").read_bytes()
    assert_ported(SHAPE, written=ELSEWHERE)


def test_a_failed_write_changes_nothing(monkeypatch):
    def fill_the_disk_on_the_second(source, destination, length):
        destination.write(source.read())
        if source.name == "b":
            raise OSError(28, "No space left on device")

    write_with_weights()
    mend(output=ELSEWHERE)
    write_with_weights(seed=1)
    before = folder_contents()
    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk_on_the_second)
    with pytest.raises(OSError, match="No space left"):
        mend(output=ELSEWHERE)
    assert folder_contents() == before


def test_an_interrupt_just_after_the_model_is_in_place_leaves_it_its_weights(monkeypatch):
    replace = Path.replace

    def interrupted(staged, path):
        replace(staged, path)
        raise KeyboardInterrupt

    write_with_weights()
    mend(output=ELSEWHERE)
    write_with_weights(seed=1)
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mend(output=ELSEWHERE)
    assert_ported(SHAPE, written=ELSEWHERE)


def link_out_of_the_folder(outside):
    Path("w").rename(outside / "secret")
    Path("w").symlink_to(outside / "secret")


DAMAGE = {
    "symbolic link": link_out_of_the_folder,
    "hard link": lambda outside: os.link("w", outside / "also"),
    "too short": lambda outside: os.truncate("w", os.path.getsize("w") - 1),
    "absent": lambda outside: os.unlink("w"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_weights_that_do_not_load_stop_only_the_writing(tmp_path_factory, damage):
    write_with_weights()
    DAMAGE[damage](tmp_path_factory.mktemp("outside"))
    before = folder_contents()
    assert [layer.verdict for layer in poolserve.check("m.onnx", target="ascend.onnx").layers] == ["exact"]
    for output in ("out.onnx", ELSEWHERE):
        with pytest.raises(ModelError, match="its weights in 'w' do not load"):
            mend(output=output)
    assert folder_contents() == before


def test_short_weights_of_no_stated_length_are_refused():
    write_with_weights()
    model = onnx.load("m.onnx", load_external_data=False)
    del model.graph.initializer[0].external_data[1:]
    onnx.save(model, "m.onnx")
    mend(output=ELSEWHERE)
    os.truncate("w", 64)
    with pytest.raises(ModelError, match="do not load"):
        mend(output=ELSEWHERE)


def test_weights_that_look_like_a_model_are_not_overwritten():
    write_with_weights()
    bias = Path("b")
    bias.write_bytes(Path("m.onnx").read_bytes())  # longer than the bias, so that still loads
    with pytest.raises(writing.OutputError, match="part of the input"):
        mend(output=bias)


def test_the_external_cells_of_a_sparse_initializer_are_copied_too():
    model = write(f"y = {COUNTED}(x)")
    cells = onnx.numpy_helper.from_array(np.ones(1, np.float32), "sparse")
    Path("cells").write_bytes(cells.raw_data)
    onnx.external_data_helper.set_external_data(cells, "cells")
    cells.ClearField("raw_data")
    indices = onnx.numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(cells, indices, [3]))
    onnx.save(model, "m.onnx")
    Path("other").mkdir()
    mend(output=ELSEWHERE)
    assert Path(f"{ELSEWHERE}.data").read_bytes() == Path("cells").read_bytes()
