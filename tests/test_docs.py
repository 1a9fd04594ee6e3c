"""Runs each page's `sh` and `python` blocks against the real server, and follows its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from poolserve.schemas import MENU
from tests.support.server import ROOT, running

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


@pytest.mark.parametrize(
    ("page", "language"),
    [pytest.param(page, kind, id=f"{page.stem}-{kind}") for page in PAGES for kind in RUNNERS if blocks(page, kind)],
)
def test_examples_run(server, tmp_path, page, language):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((1, 3, 32, 32), np.float32))
    (tmp_path / "resnet50.onnx").symlink_to(Path(onnx.__path__[0], "backend/test/data/light/light_resnet50.onnx"))
    code = blocks(page, language).replace("localhost:8000", f"127.0.0.1:{server.port}")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run([*RUNNERS[language], code], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for promised in re.findall(r"^# (?!\.\.\.)(.*)", code, re.MULTILINE):  # a comment on its own line shows output
        assert promised in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_readme_counts_the_operators():
    assert f"[{len(MENU)} operators]" in PAGES[0].read_text()
