"""Random translations, checked by running their steps."""

import random
import re

import pytest

from poolserve.kernels.plan import Reduction
from poolserve.schemas import MENU
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.targets import FRAMEWORKS
from tests.support.calls import SCALE, any_call, verdict
from tests.support.ports import any_layer, check_port, sources, translated


def has_empty_window(answer):
    return "holds no cell" in answer.reason


@pytest.mark.parametrize("source", sources(Reduction.MAX, Reduction.AVG, Reduction.LP))
def test_every_pool_is_exact_in_every_framework(source):
    rng = random.Random(f"{source} {SCALE}")
    for seed in range(SCALE):
        for target in (*FRAMEWORKS, "ascend.Pooling"):
            params, shape, dtype = any_layer(rng, source)
            answer = check_port(source, target, params, shape, dtype, seed)
            wanted = "approximate" if has_empty_window(answer) else "exact"
            assert answer.verdict == wanted, (params, shape, dtype, target, answer.reason)


@pytest.mark.parametrize("source", MENU)
def test_a_translation_to_one_operator_keeps_its_promises(source):
    rng = random.Random(f"{source} {SCALE}")
    alike = sources(*MENU[source].reductions)
    targets = [source, *(rng.choice(alike if rng.random() < 0.9 else [*MENU]) for _ in range(5 * SCALE))]
    answers = [check_port(source, target, *any_layer(rng, source), seed) for seed, target in enumerate(targets)]
    assert any(answer.verdict == "exact" for answer in answers)


@pytest.mark.parametrize("source", MENU)
def test_sizes_that_vary_get_an_answer_for_all_of_them_or_none(source):
    rng = random.Random(f"{source} {SCALE}")
    for seed in range(3 * SCALE):
        params, shape, dtype = any_layer(rng, source)
        params = {name: value for name, value in params.items() if "Unpool" not in source or "output" not in name}
        if verdict(source, params, shape, dtype).valid:
            target, varying = rng.choice(FRAMEWORKS[:-1]), [axis for axis in range(len(shape)) if rng.random() < 0.6]
            answer = check_port(source, target, params, shape, dtype, seed, varying=varying)
            if answer.verdict == "impossible":
                assert "every size" in answer.reason or "Unpool" in source
                # An average of no cell, which only these two allow, needs to know where that is.
                assert re.search("Adaptive|Unpool|ascend|onnx.AveragePool", source), (
                    params,
                    shape,
                    dtype,
                    varying,
                    target,
                )


@pytest.mark.parametrize("target", ["ascend.Pooling", "ascend.onnx"])
@pytest.mark.parametrize("source", ["torch.nn.MaxPool2d", "torch.nn.AvgPool2d"])
def test_windows_past_ascends_limits_become_legal_steps(source, target):
    rng, chains = random.Random(f"{source} {SCALE}"), 0
    for _ in range(12 * SCALE):
        stride = rng.choice([1, 4, 20, 64, 67, 70, 100, 128])
        kernel = rng.choice([stride, 2 * stride, 4 * stride, 2, 257, 300, rng.randint(1, 400)])
        pad, size = rng.choice([0, 0, kernel // 2, rng.randint(0, kernel // 2)]), kernel + rng.randint(0, 300)
        params = {
            "kernel_size": [2, kernel],
            "stride": [1, stride],
            "padding": [0, pad],
            "ceil_mode": rng.random() < 0.5,
        }
        answer = check_port(source, target, params, [1, 2, 3, size], "float16")
        assert answer.verdict == "exact", params
        assert not any(note.rule.startswith("ascend") for note in answer.notes), params
        chains += sum(isinstance(step, OperatorStep) for step in answer.steps) > 1
    assert chains


@pytest.mark.parametrize("source", MENU)
def test_huge_and_empty_calls_get_short_answers(source):
    rng, answers = random.Random(source), []
    while len(answers) < 4 * SCALE:
        params, shape, dtype = any_call(rng, source)
        numbers = [name for name, value in params.items() if type(value) is int]
        params |= {name: rng.choice([params[name], 0, 1000, 10**9]) for name in numbers}
        shape = [rng.choice([0, 1, shape[0]]), *(rng.choice([size, 10**4, 10**12]) for size in shape[1:])]
        if verdict(source, params, shape, dtype).resolved and "alpha" not in str(verdict(source, params).notes):
            answers.append(translated(source, rng.choice([*FRAMEWORKS, "ascend.Pooling"]), params, shape, dtype))
    for answer in answers:
        assert len(answer.model_dump_json()) < 40_000
        compile(answer.code or "", "port", "exec")
