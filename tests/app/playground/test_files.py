"""A user's own file, in a browser."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from playwright.sync_api import expect

from tests.app.playground.steps import (
    HALVING,
    MARKUP,
    choose,
    download,
    drop,
    expect_form,
    expect_planes,
    shown,
    upload,
)
from tests.app.wire import halved
from tests.support.messages import tensor, to_npy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("dtype", "order"), [("<f4", "C"), (">f4", "F"), ("<f2", "F"), (">f8", "C"), ("u1", "F"), (">i8", "F"), ("i2", "C")]
)
def test_a_plane_before_and_after(visit, dtype, order):
    x = np.asarray(tensor(2, 3, 2, 4, 6, dtype="int8"), order=order).astype(dtype)
    page = visit(operator="mindspore.nn.MaxPool3d", kernel_size="1,2,2", stride="1,2,2")
    choose(page, to_npy(x))
    expect_planes(page, x[0, 0, 0], halved(x)[0, 0, 0])
    page.get_by_role("slider", name="Batch").press("End")
    page.get_by_role("slider", name="Channel").press("End")
    expect_planes(page, x[1, 2, 0], halved(x)[1, 2, 0])
    page.get_by_role("slider", name="After, D").press("End")
    expect_planes(page, x[1, 2, 1], halved(x)[1, 2, 1])
    page.get_by_role("slider", name="Before, D").press("Home")
    expect_planes(page, x[1, 2, 0], halved(x)[1, 2, 1])
    expect(page.locator(".lit")).to_have_count(1)  # the chosen window does not read that slice
    assert_array_equal(download(page)[1], halved(x))


def test_a_channels_last_file_that_needs_a_cast(visit):
    x = tensor(1, 3, 4, 6, dtype="int8")
    page = visit(operator="tf.nn.avg_pool", ksize="1", strides="2", padding="VALID")
    choose(page, to_npy(x.transpose(0, 2, 3, 1).copy()))
    page.get_by_role("button", name="Set dtype to").click()
    page.get_by_role("slider", name="Channel").press("ArrowRight")
    expect_planes(page, x[0, 1], x[0, 1, ::2, ::2])
    expect(page.locator("#curl")).to_contain_text("cast=float")


def test_of_a_large_dropped_file_only_one_plane_is_sent(visit, tmp_path):
    np.save(tmp_path / "large.npy", tensor(8, 64, 112, 112))
    page = visit(**HALVING)
    expect(page.locator("#headline")).to_contain_text("Valid")
    with page.expect_response(re.compile("/v1/pool/")) as pooling:
        drop(page, tmp_path / "large.npy", page.get_by_role("banner"))
    assert int(pooling.value.request.header_value("content-length")) < 112 * 112 * 4 + 200
    expect(page.get_by_role("img", name=re.compile("After: a plane of 56.56"))).to_be_visible()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_label("shape", exact=True)).to_be_editable()


def test_unreadable_files_and_markup_are_shown_as_text(visit):
    page = visit(**HALVING | {"kernel_size": MARKUP})
    expect(page.locator("#findings")).to_contain_text(MARKUP)
    causes = {b"a,b\n": "not an npy file", to_npy(tensor())[:-1]: "holds 383", to_npy(np.array(["a"])): "its dtype"}
    causes[to_npy(np.array(1.0))] = "a single number"
    for content, cause in causes.items():
        choose(page, content, MARKUP)
        expect(page.locator("#file-status")).to_have_text(re.compile(f"{MARKUP} cannot be read: .*{cause}"))
    assert page.locator("main img").count() == 0


def test_the_download_holds_the_whole_result_and_its_indices(visit):
    x = tensor(2, 3, 6, 8)
    page = visit(**HALVING)
    choose(page, to_npy(x), "my x.npy")
    name, saved = download(page)
    assert name == "my x.pooled.npy"
    assert_array_equal(saved, halved(x), strict=True)
    page.get_by_label("return_indices").select_option("true")
    name, saved = download(page)
    assert name == "my x.pooled.npz"
    assert_array_equal(saved["output"], halved(x), strict=True)
    picked = np.take_along_axis(x.reshape(2, 3, -1), saved["indices"].reshape(2, 3, -1), axis=2)
    assert_array_equal(picked.reshape(2, 3, 3, 4), halved(x))


@pytest.mark.parametrize("order", "CF")
def test_a_file_of_one_plane_is_offered_a_batch_and_a_channel(visit, order):
    x = np.asarray(tensor(8, 8, dtype="int8"), "float32", order)
    page = visit(**HALVING)
    choose(page, to_npy(x))
    page.get_by_role("button", name=f"Read it as {shown(1, 1, 8, 8)}").dblclick()
    expect_planes(page, x, halved(x[None]))
    assert_array_equal(download(page)[1], halved(x[None, None]), strict=True)
    expect(page.locator("#python")).to_contain_text("np.load('x.npy').reshape(1, 1, 8, 8)")


def test_a_file_keeps_its_meaning_from_one_layout_to_another(visit):
    x = tensor(2, 3, 4, 6, dtype="int8").astype("float32")
    page = visit(operator="keras.layers.MaxPooling2D")
    choose(page, to_npy(x.transpose(0, 2, 3, 1).copy()))
    expect_planes(page, x[0, 0], halved(x)[0, 0])
    page.get_by_label("Operator").select_option("torch.nn.MaxPool2d")
    expect(page.locator("#file-status")).to_contain_text(f"read as {shown(2, 3, 4, 6)}")
    page.get_by_role("slider", name="Channel").press("End")
    expect_planes(page, x[0, 2], halved(x)[0, 2])
    assert_array_equal(download(page)[1], halved(x), strict=True)
    page.get_by_label("stride", exact=True).fill("2, 2")
    page.get_by_label("Operator").select_option("tf.nn.max_pool")
    expect_form(page, "2, 4, 6, 3", ksize="2", strides="2", padding="VALID")
    assert_array_equal(download(page)[1], halved(x).transpose(0, 2, 3, 1), strict=True)


def test_a_global_pool_that_drops_its_axes(visit):
    x = tensor(2, 4, 6, 3, dtype="int8").astype("float32")
    page = visit(operator="keras.layers.GlobalMaxPooling2D")
    choose(page, to_npy(x))
    page.get_by_role("slider", name="Channel").press("End")
    expect_planes(page, x[0, :, :, 2], x[0, :, :, 2].max(keepdims=True))
    expect(page.get_by_role("gridcell")).to_have_count(1)
    assert_array_equal(download(page)[1], x.max(axis=(1, 2)), strict=True)


def test_a_file_is_pooled_as_leniently_as_it_was_checked(visit):
    x = tensor(1, 1, 2, 300, dtype="int8").astype("float16")
    page = visit(operator="ascend.Pooling", kernel_h="2", kernel_w="300", strict="false")
    choose(page, to_npy(x))
    assert_array_equal(download(page)[1], x.max(keepdims=True), strict=True)


def test_a_refused_download_says_why_and_saves_nothing(visit, tight, errors):
    page = visit(at=tight, **HALVING)
    saved = []
    page.on("download", saved.append)
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    choose(page, to_npy(np.zeros((9, 64, 64, 64), "float32")))
    page.get_by_role("button", name="Download the result").click()
    expect(page.locator("#download")).to_contain_text("max_body_bytes")
    assert saved == []
    assert ["413" in errors.pop(), "401" in errors.pop()] == [True, True]


def test_the_keyboard_chooses_and_removes_a_file(visit):
    page = visit(**HALVING)
    button = page.get_by_role("button", name="Choose the input")
    expect(button).to_be_visible()
    with page.expect_file_chooser() as choosing:
        button.press("Enter")
    choosing.value.set_files(upload(to_npy(tensor(1, 2, 6, 8)), MARKUP))
    expect(page.locator("#dropzone .file-name")).to_have_text(MARKUP)
    page.get_by_role("button", name="Remove").press("Enter")
    expect(page.locator("#dropzone .file-name")).to_be_empty()
    expect(button).to_be_focused()
