"""Random translations, checked by running their steps. A scale of 3 or more reaches every pair of source and target."""

import itertools
import random
import re

import pytest

from poolserve.kernels.plan import Reduction
from poolserve.schemas import MENU
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.messages.translation import Fidelity, Obstacle
from poolserve.schemas.targets import FRAMEWORKS
from tests.support.calls import SCALE, verdict
from tests.support.ports import any_layer, check_port, sources, translated

TARGETS = (*FRAMEWORKS, "ascend.Pooling")
POOLS = sources(Reduction.MAX, Reduction.AVG, Reduction.LP)
LARGEST = 7  # side of an input; the oracle's time grows with it


@pytest.mark.parametrize("source", POOLS)
def test_every_pool_is_exact_in_every_framework(source):
    rng = random.Random(f"{source} {SCALE}")
    # Each source goes on where the one before stopped, so that the three ranks of a layer reach all targets.
    count = 3 * SCALE
    start = count * POOLS.index(source)
    for seed, target in enumerate(itertools.islice(itertools.cycle(TARGETS), start, start + count)):
        params, shape, dtype = any_layer(rng, source, LARGEST)
        answer = check_port(source, target, params, shape, dtype, seed)
        has_empty_window = "holds no cell" in answer.reason
        wanted = Fidelity.APPROXIMATE if has_empty_window else Fidelity.EXACT
        assert answer.verdict is wanted, (params, shape, dtype, target, answer.reason)


@pytest.mark.parametrize("source", MENU)
def test_a_translation_to_one_operator_keeps_its_promises(source):
    rng = random.Random(f"{source} {SCALE}")
    alike = sources(*MENU[source].reductions)
    targets = [source]
    for _ in range(2 * SCALE):
        targets.append(rng.choice(alike if rng.random() < 0.9 else list(MENU)))
    verdicts = []
    for seed, target in enumerate(targets):
        verdicts.append(check_port(source, target, *any_layer(rng, source, LARGEST), seed).verdict)
    assert Fidelity.EXACT in verdicts


@pytest.mark.parametrize("source", MENU)
def test_sizes_that_vary_get_an_answer_for_all_of_them_or_none(source):
    rng = random.Random(f"{source} {SCALE}")
    is_unpooling = Reduction.UNPOOL in MENU[source].reductions
    for seed in range(2 * SCALE):
        params, shape, dtype = any_layer(rng, source, LARGEST)
        if is_unpooling:
            params = {name: value for name, value in params.items() if "output" not in name}
        if not verdict(source, params, shape, dtype).valid:
            continue
        target = rng.choice([name for name in FRAMEWORKS if name != "ascend.onnx"])
        varying = [axis for axis in range(len(shape)) if rng.random() < 0.6]
        answer = check_port(source, target, params, shape, dtype, seed, varying=varying)
        if answer.verdict is Fidelity.IMPOSSIBLE and not is_unpooling:
            assert answer.obstacle is Obstacle.NEEDS_FIXED_SIZE
            # An average of no cell, which only the last two allow, needs to know where that is.
            assert re.search("Adaptive|ascend|onnx.AveragePool", source), (params, shape, dtype, varying, target)


@pytest.mark.parametrize("target", ["ascend.Pooling", "ascend.onnx"])
@pytest.mark.parametrize("source", ["torch.nn.MaxPool1d", "torch.nn.AvgPool1d"])
def test_windows_past_ascends_limits_become_legal_steps(source, target):
    rng = random.Random(f"{source} {SCALE}")
    most_calls = 0
    for _ in range(8 * SCALE):
        stride = rng.choice([1, 4, 20, 64, 67, 70, 100, 128])
        kernel = rng.choice([stride, 2 * stride, 4 * stride, 2, 257, 300, rng.randint(1, 400)])
        pad = rng.choice([0, 0, kernel // 2, rng.randint(0, kernel // 2)])
        size = kernel + rng.randint(0, 3 * stride)
        params = {"kernel_size": kernel, "stride": stride, "padding": pad, "ceil_mode": rng.random() < 0.5}
        answer = check_port(source, target, params, [1, 2, size], "float16")
        assert answer.verdict is Fidelity.EXACT, params
        assert not any(note.rule.startswith("ascend") for note in answer.notes), params
        most_calls = max(most_calls, sum(isinstance(step, OperatorStep) for step in answer.steps))
    assert most_calls > 1


def huge_or_empty_call(rng, source):
    """Return a call that can be translated, with some numbers and sizes replaced by 0 or by huge ones."""
    small_params, small_shape, dtype = any_layer(rng, source)
    while True:
        params = dict(small_params)
        for name, value in small_params.items():
            if type(value) is int:
                params[name] = rng.choice([value, 0, 1000, 10**9])
        batch = rng.choice([0, 1, small_shape[0]])
        shape = [batch, *(rng.choice([size, 10**4, 10**12]) for size in small_shape[1:])]
        if verdict(source, params, shape, dtype).resolved:
            return params, shape, dtype


@pytest.mark.parametrize("source", MENU)
def test_huge_and_empty_calls_get_short_answers(source):
    rng = random.Random(source)
    for _ in range(2 * SCALE):
        answer = translated(source, rng.choice(TARGETS), *huge_or_empty_call(rng, source))
        assert len(answer.model_dump_json()) < 40_000
        compile(answer.code or "", "port", "exec")
