"""A service that is slow, hangs or is away, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.app.playground.steps import HALVING, MARKUP, choose
from tests.support.messages import tensor, to_npy
from tests.support.server import running

pytestmark = pytest.mark.slow


def forgive_failed_requests(errors):
    assert errors
    errors[:] = [error for error in errors if not error.startswith("Failed to load resource")]


def test_a_late_reply_does_not_replace_a_newer_one(visit):
    page = visit(**HALVING)
    held = []
    expect(page.locator("#curl")).to_contain_text("kernel_size=2")
    page.route("**/review", lambda route: held.append(route) if "99" in route.request.post_data else route.continue_())
    with page.expect_request("**/review"):
        page.get_by_label("kernel_size").fill("99")
    page.get_by_label("kernel_size").fill("3")
    expect(page.locator("#curl")).to_contain_text("kernel_size=3")
    held[0].continue_()
    page.wait_for_timeout(300)
    expect(page.locator("#headline")).to_contain_text("Valid")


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
    forgive_failed_requests(errors)


def test_an_operator_picked_during_an_outage_is_shown_when_the_service_is_back(visit, errors):
    with running() as first:
        page = visit(at=first, **HALVING)
        choose(page, to_npy(tensor(1, 2, 6, 8)))
        expect(page.locator("#counterparts li")).to_have_count(6)
    page.get_by_label("Operator").select_option("torch.nn.AvgPool2d")
    expect(page.get_by_role("alert")).to_contain_text("the service does not answer")
    expect(page.locator("#remark")).to_have_text("The fields are still those of torch.nn.MaxPool2d.")
    expect(page.locator(".result:not([inert])")).to_have_count(0)
    page.get_by_label("kernel_size").fill("3")
    with running(port=first.port):
        expect(page.locator("#curl")).to_contain_text("torch.nn.AvgPool2d?kernel_size=3")  # without being asked
        expect(page.get_by_label("Operator")).to_have_value("torch.nn.AvgPool2d")
        expect(page.get_by_label("count_include_pad")).to_be_visible()
        expect(page.get_by_label("kernel_size")).to_be_focused()
        expect(page.get_by_role("alert")).to_be_hidden()
        page.close()
    forgive_failed_requests(errors)


def test_during_a_hang_old_results_fade_and_the_wait_ends(visit):
    page = visit(**HALVING)
    held = []
    expect(page.locator("#curl")).to_contain_text("kernel_size=2")
    page.route("**/review", lambda route: held.append(route))
    page.get_by_label("kernel_size").fill("3")
    for stale in ("#headline", "#commands"):
        expect(page.locator(stale)).to_have_css("opacity", "0.3")
    expect(page.get_by_role("alert")).to_contain_text("has not answered in 8 seconds")
    page.unroute("**/review")
    expect(page.locator("#curl")).to_contain_text("kernel_size=3")
    expect(page.locator("#headline")).to_have_css("opacity", "1")


def test_a_failed_translation_leaves_the_verdict_and_can_be_tried_again(visit, errors):
    page = visit(**HALVING)
    expect(page.locator("#counterparts li")).to_have_count(6)
    page.route("**/counterparts", lambda route: route.fulfill(status=500, json={"detail": MARKUP}), times=1)
    page.get_by_label("kernel_size").fill("3")
    expect(page.locator("#counterparts")).to_have_text(f"It could not be translated: {MARKUP}. Try again")
    expect(page.locator("#headline")).to_be_visible()
    expect(page.locator(".result[inert]")).to_have_count(0)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#counterparts")).to_contain_text("kernel_size=3")
    forgive_failed_requests(errors)
