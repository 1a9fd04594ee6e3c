"""The windows, the output grid and the heat maps, in a browser."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.playground.steps import HALVING, choose
from tests.support.messages import tensor, to_npy

pytestmark = pytest.mark.slow


def cells_under(page, kind):
    """Each mark of a kind as (row, column, height, width), from where it is drawn relative to the input."""
    boxes = page.locator(f".grid .{kind}").all()
    origin = page.locator(".grid .input").evaluate("box => [box.y.baseVal.value, box.x.baseVal.value]")
    cell = 32
    drawn = [[float(box.get_attribute(name)) for name in ("y", "x", "height", "width")] for box in boxes]
    return [tuple((np.array(box) - [*origin, 0, 0]) / cell) for box in drawn]


def expect_lit(page, figure, *box):
    """The outline in a heat map, as row, column, height and width."""
    outline = page.locator("figure", has_text=figure).locator(".lit")
    for name, value in zip(("y", "x", "height", "width"), box, strict=True):
        expect(outline).to_have_attribute(name, str(value))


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
    expect(page.locator("#counterparts li")).to_have_count(6)
    for slider in page.get_by_role("slider", name="Window on W").all():
        slider.press("End")
    expect(page.locator("#reading")).to_contain_text(reading)
    assert page.locator(".grid *").count() < 500
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("action", ["hover", "tap", "focus"])
def test_an_output_cell_lights_its_window_in_every_picture(visit, action):
    page = visit(**HALVING | {"kernel_size": "3", "stride": "2", "padding": "1"})
    choose(page, to_npy(tensor(1, 2, 6, 8)))
    expect_lit(page, "Before", 0, 0, 2, 2)
    expect(page.get_by_role("gridcell")).to_have_count(3 * 4)
    getattr(page.get_by_role("gridcell", name="Output 2, 1"), action)()
    expect(page.locator("#reading")).to_have_text("Output [2, 1] reads H 3 to 5, W 1 to 3.")
    assert cells_under(page, "taps") == [(3, 1, 3, 3)]
    expect_lit(page, "Before", 3, 1, 3, 3)
    expect_lit(page, "After", 2, 1, 1, 1)


def test_the_output_grid_is_one_tab_stop_and_arrow_keys_cross_a_long_axis(visit):
    page = visit(**HALVING | {"shape": "1,1,6,400"})
    page.get_by_role("slider", name="Window on H").press("Shift+Tab")
    for key in ["ArrowDown", *["ArrowRight"] * 12]:
        page.keyboard.press(key)
    expect(page.get_by_role("gridcell", name="Output 1, 10 to 194")).to_be_focused()
    expect(page.locator("#reading")).to_have_text("Output [1, 12] reads H 2 to 3, W 24 to 25.")
    page.keyboard.press("End")
    expect(page.get_by_role("gridcell", name="Output 1, 199")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.get_by_role("slider", name="Window on H")).to_be_focused()


def test_the_heat_maps_answer_to_a_tap_and_to_keys(visit):
    page = visit(**HALVING)
    choose(page, to_npy(tensor(1, 1, 6, 402)))
    before, after = (page.locator(".frame").nth(at) for at in range(2))
    after.tap()
    expect(page.locator("#reading")).to_have_text("Output [1, 100] reads H 2 to 3, W 200 to 201.")
    after.press("ArrowUp")
    expect_lit(page, "Before", 0, 200, 2, 2)
    before.tap()
    expect(page.locator("#reading")).to_contain_text("Output [1, ")


@pytest.mark.parametrize(
    ("operator", "params"),
    [
        ("onnx.AveragePool", {"kernel_shape": [3], "dilations": [2], "pads": [3, 1], "strides": [3], "ceil_mode": 1}),
        ("torch.nn.AvgPool1d", {"kernel_size": 4, "stride": 3, "padding": 1, "ceil_mode": True}),
        ("onnx.MaxPool", {"kernel_shape": [2], "pads": [4, 4]}),
        ("torch.nn.AdaptiveAvgPool1d", {"output_size": 10**6 + 3}),
    ],
)
@pytest.mark.parametrize("size", [11, 10**12 + 1])
def test_the_page_places_windows_as_the_api_does(visit, server, operator, params, size):
    request = {"params": params, "input": {"shape": [1, 1, size], "dtype": "float32"}}
    resolved = server.http.post(f"/v1/validate/{operator}", json=request).json()["resolved"]
    script = """async ({ axes: [axis], divisor }) => {
        const { windowAt } = await import("./static/playground/choice.js");
        return axis.windows.map(({ index }) => windowAt(axis, index, divisor));
    }"""
    assert visit().evaluate(script, resolved) == resolved["axes"][0]["windows"]


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize(("shape", "scale"), [((12, 12), 1e-5), ((6, 6), 1e20), ((12, 2), 1), ((2, 12), 1e3)])
def test_heat_map_numbers_stay_within_their_cells(visit, width, shape, scale):
    page = visit(**HALVING)
    page.set_viewport_size({"width": width, "height": 700})
    choose(page, to_npy(np.random.default_rng(0).normal(size=(1, *shape)) * scale))
    numbers = page.locator(".numbers").first
    expect(numbers.locator("span")).to_have_count(shape[0] * shape[1])
    sizes = numbers.locator("span").evaluate_all("all => all.map(each => [each.offsetHeight, each.offsetWidth])")
    frame = numbers.bounding_box()
    assert (np.max(sizes, axis=0) < np.divide([frame["height"], frame["width"]], shape)).all()
    assert np.min(sizes) > 0 or shape[1] == 12  # only crowded numbers are left out
    assert page.evaluate("document.documentElement.scrollWidth") <= width
