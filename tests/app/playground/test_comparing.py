"""Another implementation's output, compared in a browser."""

import os

import numpy as np
import pytest
from playwright.sync_api import expect

import poolserve
from tests.app.playground.steps import HALVING, choose, drop, shown, to_npz, upload
from tests.app.wire import halved
from tests.support.messages import tensor, to_npy

pytestmark = pytest.mark.slow

X = tensor(1, 2, 6, 8)
PLANE = tensor(8, 8)


def observe(page, content):
    page.locator("#observed").set_input_files(upload(content, "y.npy"))


def compared(visit, x, content, **form):
    page = visit(**HALVING | form)
    choose(page, to_npy(x))
    observe(page, content)
    return page


def expect_verdict(page, verdict, words=""):
    answer = page.locator("#comparison[aria-busy=false]")
    expect(answer.locator(".badge")).to_have_text(verdict)
    expect(answer).to_contain_text(words)


def rewrite(path, array):
    """A browser knows a changed file by its time, which may be coarse."""
    written = path.stat().st_mtime
    np.save(path, array)
    os.utime(path, (written + 5, written + 5))


@pytest.fixture
def matching(visit, tmp_path):
    """A page on which x.npy and y.npy, both on the disk, match."""
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", halved(X))
    page = visit(**HALVING)
    expect(page.locator("#headline")).to_contain_text("Valid")
    page.locator("#file").set_input_files(tmp_path / "x.npy")
    page.locator("#observed").set_input_files(tmp_path / "y.npy")
    expect_verdict(page, "Match")
    return page


def test_a_mismatch_is_drawn_and_explained_until_its_file_is_removed(visit):
    page = compared(visit, X, to_npy(-halved(-X)))
    expect_verdict(page, "Mismatch", "it takes the minimum")
    expect(page.get_by_role("img", name="Differences")).to_be_visible()
    page.get_by_role("button", name="Remove the other output").click()
    expect(page.locator("#comparison")).to_be_empty()


@pytest.mark.parametrize(("field", "name", "array"), [("#observed", "y.npy", halved(X)), ("#file", "x.npy", X)])
def test_a_rewritten_file_of_the_same_name_is_compared_anew(matching, tmp_path, field, name, array):
    rewrite(tmp_path / name, array + 1)
    matching.locator(field).set_input_files(tmp_path / name)
    expect_verdict(matching, "Mismatch", "24 cells differ. The largest error is 1,")


@pytest.mark.parametrize("name", ["x.npy", "y.npy"])
def test_a_file_that_changed_and_was_not_chosen_again_is_named(matching, tmp_path, name):
    rewrite(tmp_path / name, np.load(tmp_path / name) + 1)
    matching.get_by_label("stride", exact=True).fill("2")
    expect(matching.locator("#comparison")).to_contain_text(f"{name} has changed or moved since it was chosen")


def test_after_back_no_file_is_named_that_is_not_loaded(matching, tmp_path):
    matching.get_by_role("link", name="API reference").click()
    matching.wait_for_url("**/docs")
    matching.go_back()
    expect(matching.locator("#headline")).to_contain_text("Valid")
    expect(matching.locator("#file")).to_have_value("")
    expect(matching.locator("#observed")).to_have_value("")
    expect(matching.locator(".file-name")).to_have_text(["", ""])
    matching.locator("#file").set_input_files(tmp_path / "x.npy")
    expect(matching.locator("#file-status")).to_contain_text("float32")


def test_a_rewritten_input_keeps_the_axes_that_it_was_given(visit):
    page = compared(visit, PLANE, to_npy(halved(PLANE[None])[0]))
    page.get_by_role("button", name="Read it as").click()
    expect_verdict(page, "Match")
    choose(page, to_npy(PLANE + 1))
    expect_verdict(page, "Mismatch", "16 cells differ")


def test_the_old_verdict_fades_while_another_layer_is_compared(matching):
    held = []
    matching.route("**/v1/compare/**", lambda route: held.append(route))
    with matching.expect_request("**/v1/compare/**"):
        matching.get_by_label("stride", exact=True).fill("1")
    expect(matching.locator("#commands")).to_have_css("opacity", "1")
    expect(matching.locator("#comparison")).to_have_css("opacity", "0.3")
    held[0].continue_()
    expect_verdict(matching, "Mismatch")
    expect(matching.locator("#comparison")).to_have_css("opacity", "1")


@pytest.mark.parametrize("field", ["#file", "#observed"])
def test_the_old_verdict_goes_while_another_file_is_compared(matching, field):
    matching.route("**/v1/compare/**", lambda route: None)
    matching.locator(field).set_input_files(upload(to_npy(X + 1)))
    expect(matching.locator("#comparison")).to_have_text("Comparing…")


@pytest.mark.parametrize(
    "form",
    [
        HALVING,
        {"operator": "keras.layers.MaxPooling2D", "shape": "1,8,8,1"},
    ],
    ids=["channels first", "channels last"],
)
def test_an_output_gets_the_axes_that_the_page_gave_the_input(visit, form):
    page = visit(**form)
    choose(page, to_npy(PLANE))
    page.get_by_role("button", name="Read it as").click()
    right = halved(PLANE[None])[0]
    for observed in (right, np.asfortranarray(right), right[None], right[None, None]):
        observe(page, to_npy(observed))
        expect_verdict(page, "Match")
    observe(page, to_npy(right.T))
    expect_verdict(page, "Mismatch", "y.npy is read as")
    observe(page, to_npy(right.reshape(2, 8)))
    expect_verdict(page, "Mismatch", "the shape is")


def test_a_plane_of_another_size_still_gets_its_cause(visit):
    rounded_up = poolserve.pool("torch.nn.MaxPool2d", PLANE[None], kernel_size=3, stride=2, ceil_mode=True)[0]
    page = compared(visit, PLANE, to_npy(rounded_up), kernel_size="3", stride="2")
    page.get_by_role("button", name="Read it as").click()
    expect_verdict(page, "Mismatch", "ceil_mode=False")


def test_a_single_number_matches_a_global_pool_of_a_plane(visit):
    page = visit(operator="keras.layers.GlobalMaxPooling2D")
    choose(page, to_npy(PLANE))
    page.get_by_role("button", name="Read it as").click()
    observe(page, to_npy(np.array(PLANE.max())))
    expect_verdict(page, "Match")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_indices_in_an_npz_file_get_those_axes_too(visit, save):
    output, indices = poolserve.pool("torch.nn.MaxPool2d", PLANE[None], kernel_size=2, return_indices=True)
    page = compared(visit, PLANE, to_npz(save, output=output[0], indices=indices[0]))
    page.get_by_role("button", name="Read it as").click()
    expect_verdict(page, "Match", f"read as {shown(1, 1, 4, 4)}")
    observe(page, to_npz(save, output=output[0], indices=indices[0] + 100))
    expect_verdict(page, "Mismatch", "Only the indices differ, in 16 cells.")


@pytest.mark.parametrize("shape", [(2, 3, 4, 8), (1, 3, 6, 6)], ids=["sizes tell the layout", "they do not"])
def test_for_a_transposed_input_the_output_may_be_in_either_layout(visit, shape):
    x = tensor(*shape)
    page = visit(operator="keras.layers.MaxPooling2D")
    choose(page, to_npy(x.transpose(0, 2, 3, 1).copy()))
    expect(page.locator("#file-status")).to_contain_text("float32")
    page.get_by_label("Operator").select_option("torch.nn.MaxPool2d")
    expect(page.locator("#file-status")).to_contain_text("read as")
    observe(page, to_npy(halved(x)))
    expect_verdict(page, "Match")
    expect(page.locator("#comparison")).to_have_text("MatchEvery cell is equal.")
    observed = halved(x).transpose(0, 2, 3, 1).copy()
    observe(page, to_npy(observed))
    expect_verdict(page, "Match", "y.npy is transposed to")
    observed[0, 1, 1, 2] += 1
    observe(page, to_npy(observed))
    expect_verdict(page, "Mismatch", "1 cell differs.")


def test_a_wrong_layout_is_a_mismatch_where_the_page_moved_nothing(visit):
    page = compared(visit, X, to_npy(halved(X).transpose(0, 2, 3, 1).copy()))
    expect_verdict(page, "Mismatch", "(layout)")


@pytest.mark.parametrize("target", ["#observed-choice", "#observed-choice label", "#comparison"])
def test_a_file_dropped_on_the_comparison_is_the_other_output(matching, tmp_path, target):
    np.save(tmp_path / "wrong.npy", halved(X) + 1)
    drop(matching, tmp_path / "wrong.npy", matching.locator(target))
    expect_verdict(matching, "Mismatch", "24 cells differ")
    expect(matching.locator(".file-name")).to_have_text(["x.npy", "wrong.npy"])


def test_cells_that_differ_in_other_ways_than_value_are_told_apart(visit):
    output, indices = poolserve.pool("torch.nn.MaxPool2d", X, kernel_size=2, return_indices=True)
    page = compared(visit, X, to_npz(output=output, indices=indices + 100))
    answer = page.locator("#comparison")
    expect_verdict(page, "Mismatch", "Only the indices differ, in 24 cells. The values agree.")
    expect(answer).not_to_contain_text("largest error")
    output.flat[0] = np.nan
    observe(page, to_npy(output))
    expect_verdict(page, "Mismatch", "Only NaN differs: one side has it in 1 cell")
    expect(answer).not_to_contain_text("largest error")
    output.flat[1] = np.inf
    output.flat[2:4] += 2
    indices.flat[4:7] += 100
    observe(page, to_npz(output=output, indices=indices))
    ways = "2 in value, 1 by a NaN on one side, 1 by an infinity, 3 only in the index"
    expect_verdict(page, "Mismatch", f"7 cells differ: {ways}. The largest error is 2,")


def test_a_tolerance_turns_the_verdict(visit, errors):
    page = compared(visit, X, to_npy(halved(X) * np.float32(1.001)))
    expect_verdict(page, "Mismatch")
    page.get_by_label("rtol").fill("2e-3")
    expect_verdict(page, "Match", "Every cell is within the tolerance.")
    page.get_by_label("rtol").fill("")
    expect_verdict(page, "Mismatch")
    page.get_by_label("atol").fill("0.5")
    expect_verdict(page, "Match")
    page.get_by_label("atol").fill("-1")
    expect(page.locator("#comparison")).to_contain_text("atol is -1, but must be")
    assert "422" in errors.pop()


def test_a_fix_says_whom_it_is_for_and_whose_parameter_it_names(visit):
    observed = poolserve.pool("keras.layers.AveragePooling2D(3, 1, 'same', 'channels_first')", X)
    page = compared(visit, X, to_npy(observed), operator="torch.nn.AvgPool2d", kernel_size="3", stride="1", padding="1")
    fix = "Fix for the other implementation, in the parameters of torch.nn.AvgPool2d: count_include_pad=True"
    expect_verdict(page, "Mismatch", fix)


@pytest.mark.parametrize("width", [320, 1200])
def test_the_badge_stays_on_one_line(visit, width):
    observed = halved(X)
    observed.flat[:3] += 1
    page = compared(visit, X, to_npy(observed))
    page.set_viewport_size({"width": width, "height": 800})
    expect_verdict(page, "Mismatch", "only the cells at")
    count_lines = """badge => {
        const text = document.createRange();
        text.selectNodeContents(badge);
        return text.getClientRects().length;
    }"""
    assert page.locator("#comparison .badge").evaluate(count_lines) == 1
