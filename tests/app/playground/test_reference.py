"""The API reference at /docs, in a browser."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.playground.steps import to_npz, upload
from tests.app.wire import halved
from tests.support.messages import tensor, to_npy

pytestmark = pytest.mark.slow

STATUS = ".live-responses-table tbody .response-col_status"


def try_out(page, path="pool/torch.nn.MaxPool2d"):
    page.get_by_placeholder("Filter by tag").fill(path)
    page.locator(".opblock-summary-control").click()
    page.get_by_role("button", name="Try it out").click()


def fill_in(page, verb, operator, params, media_type, **tensors):
    try_out(page, f"v1/{verb}")
    page.locator("[data-param-name=operator] select").select_option(operator)
    page.locator("[data-param-name=params] textarea").fill(json.dumps(params))
    page.get_by_label("Request content type").select_option(media_type)
    if media_type == "application/x-npz":
        page.locator("input[type=file]").set_input_files(upload(to_npz(**tensors), "both.npz"))
        return
    for name, array in tensors.items():
        page.locator(f"[data-property-name={name}] input[type=file]").set_input_files(upload(to_npy(array)))


def execute(page):
    with page.expect_response("**/v1/**") as replying:
        page.get_by_role("button", name="Execute").click()
    expect(page.locator(STATUS)).to_have_text("200")
    return replying.value


def test_the_filter_finds_operators_and_tags(visit):
    page = visit("/docs")
    search = page.get_by_placeholder("Filter by tag")
    paths = page.locator(".opblock-post .opblock-summary-path")
    search.fill("torch.nn.avg_pool2D")
    expect(paths).to_have_text([f"/v1/{verb}/torch.nn.AvgPool2d" for verb in ("pool", "validate")])
    search.fill("inference")
    expect(page.locator(".opblock-tag")).to_have_text(["Open Inference Protocol"])
    search.fill("")
    expect(paths).to_have_count(0)


@pytest.mark.parametrize("ending", ["npy", "npz"])
def test_a_binary_reply_is_saved_as_a_file_that_numpy_reads(visit, ending):
    page = visit("/docs")
    x = tensor(1, 2, 6, 8)
    try_out(page)
    page.get_by_placeholder("kernel_size").fill("2")
    page.get_by_label("Request content type").select_option("application/x-npy")
    page.locator("input[type=file]").set_input_files(upload(to_npy(x)))
    page.get_by_label("Media Type").first.select_option(f"application/x-{ending}")
    page.get_by_role("button", name="Execute").click()
    with page.expect_download() as saving:
        page.get_by_role("link", name="Download file").click()
    assert saving.value.suggested_filename == f"pooled.{ending}"
    with saving.value.path().open("rb") as file:
        saved = np.load(file)
        np.testing.assert_array_equal(saved["output"] if ending == "npz" else saved, halved(x), strict=True)


@pytest.mark.parametrize("media_type", ["multipart/form-data", "application/x-npz"])
def test_files_are_compared(visit, media_type):
    page = visit("/docs")
    x = tensor(1, 2, 6, 8)
    observed = np.maximum(x[..., ::2], x[..., 1::2]) + np.float32(0.01)
    fill_in(page, "compare", "torch.nn.MaxPool2d", {"kernel_size": [1, 2]}, media_type, input=x, observed=observed)
    assert execute(page).json()["errors"]["cells"] == observed.size
    page.get_by_placeholder("atol").fill("0.02")
    assert execute(page).json()["match"]


def test_unpooling_is_compared_with_its_indices(visit):
    page = visit("/docs")
    tensors = {"input": np.float32([[[5]]]), "indices": np.int64([[[1]]]), "observed": np.float32([[[0, 5]]])}
    fill_in(page, "compare", "torch.nn.MaxUnpool1d", {"kernel_size": 2}, "multipart/form-data", **tensors)
    assert execute(page).json()["match"]


@pytest.mark.parametrize("media_type", ["multipart/form-data", "application/x-npz"])
def test_the_gradient_of_files_is_saved(visit, media_type):
    page = visit("/docs")
    tensors = {"input": tensor(1, 2, 6, 8), "grad_output": np.ones((1, 2, 3, 4), "float32")}
    fill_in(page, "backward", "torch.nn.AvgPool2d", {"kernel_size": 2}, media_type, **tensors)
    page.get_by_label("Media Type").first.select_option("application/x-npy")
    execute(page)
    with page.expect_download() as saving:
        page.get_by_role("link", name="Download file").click()
    np.testing.assert_array_equal(np.load(saving.value.path()), np.full((1, 2, 6, 8), 0.25, "float32"), strict=True)


@pytest.mark.parametrize("verb", ["compare", "backward"])
def test_the_json_example_for_two_tensors_runs_as_it_stands(visit, verb):
    page = visit("/docs")
    try_out(page, f"v1/{verb}")
    assert execute(page).url.endswith("torch.nn.MaxPool2d")


@pytest.mark.parametrize(("at", "status"), [("tight", "401"), ("server", "422")])
def test_a_refusal_is_not_called_undocumented(visit, request, errors, at, status):
    page = visit("/docs", at=request.getfixturevalue(at))
    try_out(page)
    page.get_by_placeholder("padding").fill("9")
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(STATUS)).to_have_text(status)
    assert status in errors.pop()


def test_the_api_reference_loads_and_sends_an_example(visit):
    page = visit("/docs")
    page.get_by_role("link", name="Open Inference Protocol").click()
    operation = page.locator(".opblock-post").first
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(STATUS)).to_have_text("200")


def test_the_docs_page_works_behind_a_path_prefix(browser, server):
    """The browser itself plays a proxy that serves nothing outside the prefix."""

    def strip_prefix(route):
        origin, prefix, rest = route.request.url.partition("/tools/pool/")
        route.fulfill(response=route.fetch(url=f"{origin}/{rest}")) if prefix else route.abort()

    with browser.new_context() as context:
        page = context.new_page()
        page.route("**/*", strip_prefix)
        page.goto(f"{server.url}/tools/pool/docs#/service/live_health_live_get")
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".request-url")).to_contain_text("/tools/pool/health/live")
        expect(page.locator(".live-responses-table")).to_contain_text('"live"')
