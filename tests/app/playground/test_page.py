import re

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.messages import tensor, to_npy
from poolserve.schemas import OPERATORS
from tests.app.wire import halved

pytestmark = pytest.mark.slow

HALVING = {"operator": "torch.nn.MaxPool2d", "shape": "1,2,6,8", "kernel_size": "2"}
MARKUP = "<img/src=x>"


def choose(page, content, name="x.npy"):
    expect(page.locator("#headline")).not_to_be_empty()
    page.get_by_label("Drop an .npy file").set_input_files({"name": name, "mimeType": "", "buffer": content})


def expect_planes(page, *planes):
    for figure, plane in zip(("Before", "After"), planes, strict=True):
        cells = page.locator("figure", has_text=figure).locator(".numbers span")
        expect(cells).to_have_text([f"{value:g}" for value in plane.ravel().tolist()])


def cells_under(page, kind):
    """Each mark of a kind as (row, column, height, width), from where it is drawn relative to the input."""
    boxes = page.locator(f".grid .{kind}").all()
    origin, cell = page.locator(".grid .input").evaluate("box => [box.y.baseVal.value, box.x.baseVal.value]"), 32
    drawn = [[float(box.get_attribute(name)) for name in ("y", "x", "height", "width")] for box in boxes]
    return [tuple((np.array(box) - [*origin, 0, 0]) / cell) for box in drawn]


def test_every_operator_opens_valid_with_a_labelled_field_for_each_parameter(visit):
    page = visit()
    for name, model in OPERATORS.items():
        page.get_by_label("Operator").select_option(name)
        expect(page.locator("#curl")).to_contain_text(f"/v1/pool/{name}")
        expect(page.locator("#headline")).to_contain_text("Valid")
        labels = page.locator("#fields [name]").evaluate_all("all => all.map(each => each.labels[0].textContent)")
        assert labels == list(model.parameters())


def test_typing_breaking_and_mending_a_call_by_keyboard(visit):
    page = visit(operator="ascend.Pooling", shape="1,3,14,14", kernel_size="3")
    stride, headline = page.get_by_label("stride", exact=True), page.locator("#headline")
    stride.press("7")
    expect(headline).to_have_text("Invalid1 broken rule")
    expect(stride).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#findings")).to_contain_text("ascend.stride-within-twice-kernel")
    page.get_by_label("Strict").press("Tab")
    expect(page.get_by_role("button", name="Set stride to 6")).to_be_focused()
    page.keyboard.press("Enter")
    expect(stride).to_be_focused()
    expect(headline).to_contain_text("1\N{MULTIPLICATION SIGN}3\N{MULTIPLICATION SIGN}3\N{MULTIPLICATION SIGN}3")
    expect(page.locator("#formulas")).to_contain_text("ceil((14 + 0 + 0 - 3) / 6) + 1 = 3")
    expect(page.locator("#counterparts")).to_contain_text("torch.nn.MaxPool2d(kernel_size=3, stride=6, ceil_mode=True)")
    page.get_by_label("Copy the code for PyTorch").click()
    assert page.evaluate("navigator.clipboard.readText()").startswith("import torch\n")
    page.get_by_label("Copy the curl command").press("Enter")
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert "ascend.Pooling?kernel_size=3&stride=6" in page.evaluate("navigator.clipboard.readText()")
    page.reload()
    expect(stride).to_have_value("6")


def test_a_late_reply_does_not_replace_a_newer_one(visit):
    page, held = visit(**HALVING), []
    expect(page.locator("#curl")).to_contain_text("kernel_size=2")
    page.route("**/review", lambda route: held.append(route) if "99" in route.request.post_data else route.continue_())
    with page.expect_request("**/review"):
        page.get_by_label("kernel_size").fill("99")
    page.get_by_label("kernel_size").fill("3")
    expect(page.locator("#curl")).to_contain_text("kernel_size=3")
    held[0].continue_()
    page.wait_for_timeout(300)
    expect(page.locator("#headline")).to_contain_text("Valid")


def test_the_picture_marks_padding_overhang_unread_cells_and_the_chosen_window(visit):
    page = visit(**HALVING | {"kernel_size": "3,2", "stride": "2,3", "padding": "1,0", "ceil_mode": "true"})
    expect(page.locator(".legend li")).to_have_text(["input", "this window", "padding", "overhang", "unread"])
    assert cells_under(page, "padding") == [(-1, 0, 8, 8)]
    assert cells_under(page, "overhang") == [(-1, 0, 9, 8)]
    assert cells_under(page, "unread") == [(0, 2, 6, 1), (0, 5, 6, 1)]
    page.get_by_role("slider", name="Window on H").press("End")
    page.get_by_role("slider", name="Window on W").press("ArrowRight")
    expect(page.locator("#reading")).to_have_text("Output [3, 1] reads H 5, W 3 to 4.")
    assert cells_under(page, "taps") == [(5, 3, 3, 2)]
    page.locator(".grid .unread").first.hover(position={"x": 1, "y": 1}, force=True)
    expect(page.locator("#reading")).to_contain_text("Output [0, 0]")


@pytest.mark.parametrize(
    ("operator", "form", "reading"),
    [
        ("torch.nn.MaxPool1d", {"shape": "1,1000000000", "kernel_size": "2"}, "[499999999] reads W 999999998 to 9999"),
        ("torch.nn.MaxPool1d", {"shape": "1,9000", "kernel_size": "999", "dilation": "9"}, "to 8982 in steps of 9"),
        ("torch.nn.AvgPool3d", {"shape": "1,5,99,99", "kernel_size": "3", "padding": "1"}, "W 95 to 97; it divides by"),
        ("torch.nn.AdaptiveAvgPool2d", {"shape": "1,224,3", "output_size": "7,50"}, "[0, 49] reads H 0 to 31, W 2;"),
        ("onnx.GlobalMaxPool", {"shape": "1,1,2,3,4,4096"}, "0 to 4095"),
    ],
)
def test_any_size_and_rank_fits_a_narrow_screen(visit, operator, form, reading):
    page = visit(operator=operator, **form)
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#counterparts li")).to_have_count(5)
    for slider in page.get_by_role("slider", name="Window on W").all():
        slider.press("End")
    expect(page.locator("#reading")).to_contain_text(reading)
    assert page.locator(".grid *").count() < 500
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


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
    expect_planes(page, x[1, 2, 0], halved(x)[1, 2, 1])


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
    data = {"items": [], "files": [str(tmp_path / "large.npy")], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    with page.expect_response(re.compile("/v1/pool/")) as pooling:
        for step in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 30, "data": data})
    assert int(pooling.value.request.header_value("content-length")) < 112 * 112 * 4 + 200
    expect(page.get_by_role("img", name=re.compile("After: a plane of 56.56"))).to_be_visible()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_label("shape", exact=True)).to_be_editable()


def test_unreadable_files_and_markup_are_shown_as_text(visit):
    page = visit(**HALVING | {"kernel_size": MARKUP})
    expect(page.locator("#findings")).to_contain_text(MARKUP)
    causes = {b"a,b\n": "not an npy file", to_npy(tensor())[:-1]: "holds 383", to_npy(np.array(["a"])): "its dtype"}
    for content, cause in causes.items():
        choose(page, content, MARKUP)
        expect(page.locator("#file-status")).to_have_text(re.compile(f"{MARKUP} cannot be read: .*{cause}"))
    assert page.locator("main img").count() == 0


def test_without_a_shape_or_without_the_service(visit, errors):
    page = visit(**HALVING | {"shape": ""})
    expect(page.locator("#headline")).to_contain_text("Give a shape")
    page.context.set_offline(True)
    page.get_by_label("kernel_size").fill("3")
    expect(page.get_by_role("alert")).to_contain_text("the service does not answer")
    expect(page.locator("#headline")).to_be_hidden()
    page.context.set_offline(False)
    page.get_by_label("shape", exact=True).fill("0, 1, 6, 6")
    expect(page.locator("#reading")).to_have_text("Output [0, 0] reads H 0 to 2, W 0 to 2.")
    assert "DISCONNECTED" in errors.pop()


def test_with_a_key(visit, tight, errors):
    page = visit(at=tight)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("barley\n")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    assert ["401" in errors.pop() for _ in range(2)] == [True, True]
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#curl")).to_contain_text("Bearer $POOLSERVE_API_KEY")
    expect(page.locator("#counterparts li")).to_have_count(5)
    assert "sesame" not in page.url
