"""What the browser tests do and expect again and again."""

import io

import numpy as np
from playwright.sync_api import expect

HALVING = {"operator": "torch.nn.MaxPool2d", "shape": "1,2,6,8", "kernel_size": "2"}
MARKUP = "<img/src=x>"


def upload(content, name="x.npy"):
    return {"name": name, "mimeType": "", "buffer": content}


def to_npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def choose(page, content, name="x.npy"):
    expect(page.locator("#headline")).not_to_be_empty()
    page.get_by_label("Drop an .npy file").set_input_files(upload(content, name))


def drop(page, path, target):
    """Drag a file from the disk onto the top left corner of an element."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": box["x"] + 5, "y": box["y"] + 5, "data": data})


def expect_planes(page, *planes):
    for figure, plane in zip(("Before", "After"), planes, strict=True):
        cells = page.locator("figure", has_text=figure).locator(".numbers span")
        expect(cells).to_have_text([f"{value:g}" for value in plane.ravel().tolist()])


def shown(*sizes):
    return "\N{MULTIPLICATION SIGN}".join(map(str, sizes))


def expect_form(page, shape, **fields):
    """Every other parameter is empty."""
    expect(page.get_by_label("shape", exact=True)).to_have_value(shape)
    for name, text in fields.items():
        expect(page.get_by_label(name, exact=True)).to_have_value(text)
    typed = "all => all.filter(each => each.value).map(each => each.name)"
    assert set(page.locator("#fields [name]").evaluate_all(typed)) == set(fields)


def download(page):
    """The file's name, and what NumPy reads from it."""
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download the result").click()
    with saving.value.path().open("rb") as file:
        content = np.load(file)
        return saving.value.suggested_filename, content if isinstance(content, np.ndarray) else dict(content)
