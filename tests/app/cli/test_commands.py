import socket
import subprocess

import numpy as np
import pytest

from poolserve.app.cli import settings as serving
from poolserve.app.settings import Settings
from poolserve.core.answers.catalog import describe
from poolserve.schemas import MENU
from poolserve.schemas.targets import FRAMEWORKS
from tests.app.cli.process import command

MAX = "torch.nn.MaxPool2d"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"validate {MAX} kernel_size=3 --like x.npy", 0, "valid: float32 1x2x6x8 -> float32 1x2x2x2"),
        (f"validate {MAX} kernel_size=3 --like x.npy", 0, "cells that no window reads: 6-7"),
        ("validate torch.nn.MaxPool1d kernel_size=1 stride=2 --shape 1,20", 0, "reads: 1, 3, 5, 7, 9, 11, ...\n"),
        (f"validate {MAX} kernel_size=[2, 3], stride = 1, ceil_mode=True, --shape '(1, 6, 8)'", 0, "1x5x6"),
        (f"validate {MAX} kernel_size=2 --shape 1x6x8 --dtype bool", 1, "bool"),
        ("validate ascend.Pooling kernel_size=3 stride=7", 1, "try stride=6"),
        ("validate ascend.Pooling kernel_size=256 --no-strict", 0, "unchecked without --shape"),
        ("validate ascend.Pooling kernel_size=256", 1, "try kernel_size=255"),
        (f"translate ascend.Pooling {MAX} kernel_size=256 --shape 1,1,256,256", 1, "255"),
        (f"translate ascend.Pooling {MAX} kernel_size=256 --shape 1,1,256,256 --no-strict", 0, "exact"),
        ("validate ascend.Pooling kernel_size=256 --strict", 1, "255"),
        (f"validate {MAX} kernel=3", 1, "kernel_size"),
        (f"validate {MAX} 3", 2, "not NAME=VALUE"),
        (f"validate {MAX} kernel_size=3 dtype=int8", 2, "--help"),
        (f"validate {MAX} kernel_size=3 --shape big", 2, "not a shape"),
        (f"validate {MAX} kernel_size=3 --dtype int8", 2, "--shape"),
        (f"validate {MAX} kernel_size=3 --like absent.npy", 3, "cannot read absent.npy"),
        ("validate maxpool2d", 2, f"the closest is {MAX}"),
        (f"translate {MAX} onnx.MaxPool kernel_size=2 --like x.npy", 0, "1. onnx.MaxPool kernel_shape=2,2 strides=2,2"),
        (f"translate {MAX} ascend.Pooling kernel_size=2 --like x.npy", 0, "1. cast float16"),
        (f"translate {MAX} onnx.AveragePool kernel_size=2 --like x.npy", 1, "impossible"),
        ("translate onnx.MaxPool tf kernel_shape=1,1 pads=1,1,1,1 --like x.npy", 4, "approximate"),
        (f"translate {MAX} keras kernel_size=3 padding=1 --shape Nx3xHxW", 0, "\n\ndef pool(x):\n    y = keras"),
        (f"translate {MAX} jax kernel_size=3 --like x.npy", 2, "torch, mindspore"),
        (f"translate {MAX} onnx.MaxPool kernel_size=0 --like x.npy", 1, "try kernel_size=1"),
        (f"translate {MAX} onnx.MaxPool kernel_size=2", 2, "--shape"),
        ("operators", 0, "ascend.Pooling"),
        ("operators ascend.Pooling", 0, "ascend.stride-within-twice-kernel"),
    ],
)
def test_answers_and_exit_codes(both, line, status, words):
    text = both(line)
    document = both(f"{line} --json")
    assert text.status == status
    assert document.status == status
    assert words in text.out + text.err
    assert ("error" in document.json) == bool(text.err)


def test_the_code_alone_can_be_saved(both):
    result = both(f"translate {MAX} ascend.Pooling kernel_size=2 --like x.npy --code")
    exec(result.out, scope := {})
    assert scope["pool"](np.ones((1, 1, 4, 4), np.float32)).shape == (1, 1, 2, 2)
    assert "exact" in result.err
    assert "caveat" in result.err


def test_json_is_what_the_service_sends(run, server):
    body = {"params": {"kernel_size": 3}, "input": {"shape": [1, 2, 6, 8], "dtype": "float32"}}
    verdict = server.http.post(f"/v1/validate/{MAX}", json=body).json()
    assert run(f"validate {MAX} kernel_size=3 --like x.npy --json").json == verdict
    assert run("operators --json").json == server.http.get("/v1/operators").json()


@pytest.mark.parametrize("operator", MENU)
def test_each_printed_example_can_be_typed_back(run, operator):
    example = run(f"operators {operator}").out.split("example: ")[1].splitlines()[0]
    assert run(f"validate {example}").status == 0


@pytest.mark.parametrize(
    "line", ["validate TEXT", f"validate {MAX} TEXT=TEXT", f"validate {MAX} --like TEXT", "--TEXT"]
)
def test_typed_text_is_printed_as_text(run, line):
    result = run(line.replace("TEXT", "[red]\x1b[2J\x9b"))
    assert r"[red]\x1b[2J\x9b" in result.out + result.err
    assert not {"\x1b", "\x9b"} & set(result.out + result.err)


def test_the_key_comes_from_a_flag_or_a_variable(run, tight, monkeypatch):
    refused = run(f"operators --url {tight.url}")
    assert refused.status == 3
    assert "--api-key" in refused.err
    assert run(f"operators --url {tight.url} --api-key sesame").status == 0
    monkeypatch.setenv("POOLSERVE_API_KEY", "sesame")
    assert run(f"operators --url {tight.url}").status == 0


@pytest.mark.parametrize(
    ("line", "also_absent"),
    [
        ("--help", {"numpy", "pydantic"}),
        (f"validate {MAX} kernel_size=2 --shape 1,4,4", {"poolserve.porting.translation"}),
    ],
)
def test_quick_commands_import_nothing_slow(line, also_absent):
    before = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    modules = set(subprocess.run(command(line, before), capture_output=True, text=True, check=True).stderr.split())
    assert "typer" in modules
    assert not modules & {"numba", "fastapi", "httpx", "rich", "onnx", "pydantic_settings", "asyncio", *also_absent}


def test_every_setting_is_a_flag_that_wins_over_its_variable(run, monkeypatch):
    text = run("serve --help").out
    served = []
    for name in Settings.model_fields:
        assert f"--{name.replace('_', '-')} " in text
        assert f"POOLSERVE_{name.upper()}" in text
    assert "--cuda-memory-bytes SIZE" in text
    monkeypatch.setattr(serving, "serve", served.append)
    monkeypatch.setenv("POOLSERVE_PORT", "1")
    monkeypatch.setenv("POOLSERVE_WORKERS", "3")
    assert run("serve --port 2 --max-body-bytes 1MiB").status == 0
    assert served[0].port == 2
    assert served[0].workers == 3
    assert served[0].max_body_bytes == 1 << 20


def test_a_bad_setting_or_a_busy_port_is_one_line(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = subprocess.run(command(f"serve --port {taken.getsockname()[1]}"), capture_output=True, text=True)
    assert busy.returncode == 3
    assert busy.stderr.count("\n") == 1
    assert "in use" in busy.stderr
    monkeypatch.setenv("POOLSERVE_WORKERS", "0")
    status, _, message = run("serve --port http")
    assert status == 2
    assert message.count("\n") == 1
    assert "--port:" in message
    assert "POOLSERVE_WORKERS:" in message


@pytest.mark.parametrize("key", ["", " ", "\t\n", "a\nb"])
def test_a_blank_key_stops_the_start(run, monkeypatch, key):
    monkeypatch.setattr(serving, "serve", lambda settings: None)
    by_flag = run(f"serve --api-key '{key}'")
    assert by_flag.status == 2
    assert by_flag.err.startswith("error: --api-key: the key is blank")
    monkeypatch.setenv("POOLSERVE_API_KEY", key)
    by_variable = run("serve")
    assert by_variable.status == 2
    assert by_variable.err.startswith("error: POOLSERVE_API_KEY: the key is blank")


def test_the_help_lists_the_targets(run):
    assert ", ".join(FRAMEWORKS) in run("translate --help").out


def test_a_parameters_rules_are_printed_once(run):
    text = run("operators ascend.Pooling").out
    rule = next(rule for rule in describe("ascend.Pooling").rules if rule.id == "ascend.stride-within-twice-kernel")
    assert text.count(rule.description) == 1
