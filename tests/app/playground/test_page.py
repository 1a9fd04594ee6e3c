"""The form, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from poolserve.schemas import MENU
from tests.app.playground.steps import HALVING, MARKUP, expect_form, shown

pytestmark = pytest.mark.slow


def test_every_operator_opens_valid_with_a_labelled_field_for_each_parameter(visit):
    page = visit(**HALVING | {"shape": "1,2,8,8"})
    for name, model in MENU.items():
        page.get_by_label("Operator").select_option(name)
        expect(page.locator("#curl")).to_contain_text(f"/v1/pool/{name}")
        expect(page.locator("#headline")).to_contain_text("Valid")
        labels = page.locator("#fields [name]").evaluate_all("all => all.map(each => each.labels[0].textContent)")
        assert labels == list(model.parameters())


def test_typing_breaking_and_mending_a_call_by_keyboard(visit):
    page = visit(operator="ascend.Pooling", shape="1,3,14,14", kernel_size="3")
    stride = page.get_by_label("stride", exact=True)
    headline = page.locator("#headline")
    expect(stride).to_be_visible()  # `press` does not wait for that, and a hidden field takes no key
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


def test_with_a_key(visit, tight, errors):
    page = visit(at=tight)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("barley\n")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    assert ["401" in errors.pop() for _ in range(2)] == [True, True]
    page.get_by_label("API key").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#curl")).to_contain_text("Bearer $POOLSERVE_API_KEY")
    expect(page.locator("#counterparts li")).to_have_count(6)
    assert "sesame" not in page.url


def test_switching_operator_carries_the_layer_and_its_layout_over(visit):
    page = visit(**HALVING | {"kernel_size": "3", "stride": "2", "padding": "1", "shape": "1,2,7,9"})
    operator = page.get_by_label("Operator")
    remark = page.locator("#remark")
    operator.select_option("keras.layers.MaxPooling2D")
    expect_form(page, "1,2,7,9", pool_size="3", strides="2", padding="same", data_format="channels_first")
    expect(remark).to_have_text("This computes the same as torch.nn.MaxPool2d.")
    expect(page.locator("#headline")).to_contain_text(shown(1, 2, 4, 5))
    operator.select_option("onnx.GlobalMaxPool")
    expect(remark).to_contain_text("No single call was found that computes the same as torch.nn.MaxPool2d")
    operator.select_option("tf.nn.avg_pool")  # the global pool on the way has cost nothing
    expect_form(page, "1, 7, 9, 2", ksize="3", strides="2", padding="VALID")
    expect(remark).to_contain_text("The shape is rearranged for it.")
    page.get_by_label("padding").select_option("SAME")
    page.get_by_label("strides").fill("1")
    operator.select_option("torch.nn.AvgPool2d")
    expect_form(page, "1, 2, 7, 9", kernel_size="3", stride="1", padding="1", count_include_pad="false")


@pytest.mark.parametrize(
    ("form", "offer"),
    [(HALVING, (1, 1, 7, 7)), ({"operator": "keras.layers.MaxPooling2D"}, (1, 7, 7, 1))],
)
def test_a_bare_plane_is_offered_in_the_operators_layout(visit, form, offer):
    page = visit(**form | {"shape": "7x7"})
    page.get_by_role("button", name=f"Read it as {shown(*offer)}").click()
    expect(page.locator("#headline")).to_contain_text(f"Valid{shown(*offer)}")


def test_a_link_with_a_misspelt_operator_or_parameter_says_so(visit, errors):
    page = visit(operator="torch.nn.AvgPol2d", shape="1,1,9,9", kernel_size="3", **{MARKUP: "1"})
    expect(page.locator("#notice")).to_contain_text("not the link's layer: there is no operator 'torch.nn.AvgPol2d'")
    assert "404" in errors.pop()
    page.get_by_role("link", name="Open the link with torch.nn.AvgPool2d").click()
    expect_form(page, "1,1,9,9", kernel_size="3")
    expect(page.locator("#notice")).to_have_text(f"The link has {MARKUP}, which torch.nn.AvgPool2d does not take.")


def paste(page, text):
    expect(page.locator("#headline")).not_to_be_empty()
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    for keys in ("ControlOrMeta+a", "ControlOrMeta+v"):
        page.get_by_label("Paste a call").press(keys)


@pytest.mark.parametrize(
    ("text", "operator", "shape", "fields"),
    [
        ("F.max_pool2d(x, 3, 2)", "torch.nn.MaxPool2d", "1,2,6,8", {"kernel_size": "3", "stride": "2"}),
        (
            "(pool): AvgPool2d(kernel_size=3, stride=2, padding=1)",
            "torch.nn.AvgPool2d",
            "1,2,6,8",
            {"kernel_size": "3", "stride": "2", "padding": "1"},
        ),
        (
            "tf.keras.layers.MaxPool2D(3, 2, padding='same')",
            "keras.layers.MaxPooling2D",
            "1, 6, 8, 2",
            {"pool_size": "3", "strides": "2", "padding": "same"},
        ),
        ("mindspore.ops.MaxPool(2, 2)", "mindspore.ops.MaxPool", "1,2,6,8", {"kernel_size": "2", "strides": "2"}),
    ],
)
def test_a_pasted_call_fills_the_form(visit, text, operator, shape, fields):
    page = visit(**HALVING | {"ceil_mode": "true"})
    paste(page, text)
    expect(page.locator("#remark")).to_contain_text("Filled in from the pasted call.")
    for _ in ("as pasted", "as linked"):
        expect(page.locator("#counterparts li")).to_have_count(6)
        expect(page).to_have_url(re.compile(f"operator={operator}&(?!.*ceil_mode)"))
        expect(page.get_by_label("Operator")).to_have_value(operator)
        expect_form(page, shape, **fields)
        page.reload()


def test_what_was_left_out_of_a_pasted_line_is_noted_until_the_layer_is_changed(visit):
    page = visit(**HALVING)
    notes = page.locator("#findings")
    changes = [
        lambda: page.get_by_label("kernel_size").fill("3"),
        lambda: page.get_by_label("Operator").select_option("torch.nn.AvgPool2d"),
    ]
    for change in changes:
        page.get_by_label("Paste a call").fill("x = F.max_pool2d(F.relu(self.conv1(x)), 2)")
        page.keyboard.press("Enter")
        expect(notes).to_contain_text("F.relu")
        expect(notes).to_contain_text("poolserve.left-out")
        change()
        expect(notes).to_be_empty()


def test_what_was_assumed_about_a_pasted_print_follows_the_shape(visit):
    page = visit(**HALVING)
    notes = page.locator("#findings")
    paste(page, "(pool): AvgPool2d(kernel_size=2, stride=2, padding=0)")
    expect(notes).to_contain_text("divisor_override")
    expect(notes).not_to_contain_text("ceil_mode")
    page.get_by_label("shape", exact=True).fill("1, 2, 7, 7")
    expect(notes).to_contain_text("ceil_mode")
    for shape, headline in (("7, 7", "Invalid"), ("", "Give a shape")):
        page.get_by_label("shape", exact=True).fill(shape)
        expect(page.locator("#headline")).to_contain_text(headline)


def test_what_is_wrong_with_a_typed_call_is_said_and_costs_no_result(visit, errors):
    page = visit(**HALVING)
    causes = {"nn.MaxPool2d(3)": "is ambiguous", "F.avg_pool2(x, 2)": "functional.avg_pool2d", MARKUP: MARKUP}
    for text, cause in causes.items():
        page.get_by_label("Paste a call").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("#remark")).to_contain_text(cause)
        expect(page.locator("#headline")).to_be_visible()
        expect_form(page, "1,2,6,8", kernel_size="2")
        assert "status of 4" in errors.pop()
    paste(page, "torch.nn.MaxPool2d(3, strides=2)")
    expect(page.locator("#notice")).to_have_text("The call has strides, which torch.nn.MaxPool2d does not take.")
