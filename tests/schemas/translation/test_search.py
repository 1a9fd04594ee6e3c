"""Translations checked by running them. POOLSERVE_TEST_SCALE multiplies the number of random cases."""

import itertools
import math
import os
import random
from functools import cache

import pytest

from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.rules import RuleError
from poolserve.schemas.translation import OperatorStep
from poolserve.schemas.validation import plan_for
from tests import oracle
from tests.schemas.calls import check_translation, translated, valid_call, verdict

SCALE = int(os.environ.get("POOLSERVE_TEST_SCALE", "1"))


@pytest.mark.parametrize("source", OPERATORS)
def test_exact_is_never_wrong_and_approximate_keeps_the_shape(source):
    rng = random.Random(f"{source} {SCALE}")
    alike = [name for name, model in OPERATORS.items() if set(model.reductions) & set(OPERATORS[source].reductions)]
    verdicts = [
        check_translation(
            source, rng.choice(alike if rng.random() < 0.9 else [*OPERATORS]), *valid_call(rng, source), seed
        ).verdict
        for seed in range(15 * SCALE)
    ]
    assert "exact" in verdicts


@pytest.mark.parametrize("source", ["onnx.MaxPool", "onnx.AveragePool", "torch.nn.AdaptiveAvgPool1d"])
def test_long_axes_whose_windows_are_only_sampled(source):
    rng = random.Random(f"{source} {SCALE}")
    alike = [name for name, model in OPERATORS.items() if OPERATORS[source].reductions[0] in model.reductions]
    for _ in range(15 * SCALE):
        size = rng.randint(70, 200)
        params = {"output_size": rng.choice([size - 1, size + 1, size // 2, size // 2 + 1, rng.randint(1, size)])}
        if source.startswith("onnx"):
            kernel = rng.choice([2, 3, 40, size, size + 30])
            pads = [rng.choice([0, 1, kernel // 2, kernel - 1]) for _ in range(2)]
            params = {"kernel_shape": [kernel], "pads": pads, "ceil_mode": rng.randint(0, 1)}
            params |= {"strides": [rng.randint(1, 3)], "dilations": [rng.choice([1, 1, 2])]}
            params |= {"count_include_pad": rng.randint(0, 1)} if "Average" in source else {}
        if verdict(source, params, [1, 1, size]).valid:
            check_translation(source, rng.choice(alike), params, [1, 1, size], "float32")


@pytest.mark.parametrize("source", ["torch.nn.MaxPool2d", "torch.nn.AvgPool2d"])
def test_chains_on_ascend_are_right_and_legal(source):
    rng, chains = random.Random(f"{source} {SCALE}"), 0
    for _ in range(12 * SCALE):
        stride = rng.choice([1, 4, 20, 64, 70, 100, 128])
        kernel = rng.choice([stride, 2 * stride, 4 * stride, 2, 300, rng.randint(1, 400)])
        pad, size = rng.choice([0, 0, kernel // 2, rng.randint(0, kernel // 2)]), kernel + rng.randint(0, 300)
        params = {
            "kernel_size": [2, kernel],
            "stride": [1, stride],
            "padding": [0, pad],
            "ceil_mode": rng.random() < 0.5,
        }
        result = check_translation(
            source, "ascend.Pooling", params, [1, 2, 3, rng.choice([size, size // 4 * 4 + 4])], "float16"
        )
        chains += result.verdict == "exact" and sum(isinstance(step, OperatorStep) for step in result.steps) > 1
    assert chains


def weights(plan):
    """What each output takes from each input cell. Two plans agree on every input exactly when these do."""
    spans = [[oracle.taps(axis, o) for o in range(axis.out)] for axis in plan.axes]
    windows = []
    for window in itertools.product(*spans):
        real, padded = math.prod(len(cells) for cells, _ in window), math.prod(count for _, count in window)
        divisor = {Divisor.REAL: real, Divisor.PADDED: padded}.get(plan.divisor, plan.divisor)
        cells = tuple(itertools.product(*(cells for cells, _ in window)))
        windows.append(
            (cells, divisor if plan.reduction is Reduction.AVG and real else plan.empty_maximum if not real else 1)
        )
    return plan.output_shape, tuple(windows)


def grid(**values):
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


KERNELS, STRIDES, PADS, BOTH = range(1, 7 + 2 * (SCALE > 1)), range(1, 5 + 2 * (SCALE > 1)), range(4), (False, True)
LINE = {"kernel_size": [[1, k] for k in KERNELS], "stride": [[1, s] for s in STRIDES]}
TORCH = LINE | {"padding": [[0, p] for p in PADS], "ceil_mode": BOTH}
ONNX = {"kernel_shape": LINE["kernel_size"], "strides": LINE["stride"], "ceil_mode": (0, 1)}
ONNX |= {"pads": [[0, before, 0, after] for before in range(3) for after in range(3)]}
TF = {"ksize": LINE["kernel_size"], "strides": LINE["stride"], "data_format": ["NCHW"]}
ASCEND = {"kernel_h": [1], "kernel_w": KERNELS, "stride_w": STRIDES, "pad_w": PADS, "round_mode": (0, 1)}
ADAPTIVE = grid(output_size=[[1, out] for out in range(1, 9)])
SPACES = {
    Reduction.MAX: {
        "torch.nn.MaxPool2d": grid(**TORCH, dilation=(1, 2, 3)),
        "mindspore.nn.MaxPool2d": grid(**LINE, pad_mode=["same"]) + grid(**TORCH, pad_mode=["pad"]),
        "onnx.MaxPool": grid(**ONNX, dilations=([1, 1], [1, 2])),
        "tf.nn.max_pool": grid(**TF, padding=["SAME", *([[0, 0]] * 3 + [pads[1::2]] for pads in ONNX["pads"])]),
        "ascend.Pooling": grid(**ASCEND),
        "torch.nn.AdaptiveMaxPool2d": ADAPTIVE,
    },
    Reduction.AVG: {
        "torch.nn.AvgPool2d": grid(**TORCH, count_include_pad=BOTH, divisor_override=(None, 2, 3)),
        "mindspore.nn.AvgPool2d": grid(**LINE, pad_mode=["same"], ceil_mode=BOTH, divisor_override=(None, 2)),
        "onnx.AveragePool": grid(**ONNX, count_include_pad=(0, 1), dilations=([1, 1], [1, 2])),
        "tf.nn.avg_pool": grid(**TF, padding=["SAME", "VALID"]),
        "ascend.Pooling": grid(**ASCEND, pool=[1]),
        "torch.nn.AdaptiveAvgPool2d": ADAPTIVE,
    },
}


@cache
def behaviours(reduction, operator, size):
    """One set of parameters for each different thing that the operator can do to a row."""
    found = {}
    for params in SPACES[reduction][operator]:
        try:
            found.setdefault(weights(plan_for(operator, params, (1, 1, 1, size), "float16")), params)
        except RuleError:
            continue
    return found


@pytest.mark.parametrize("size", [3, 6] if SCALE == 1 else range(1, 12))
@pytest.mark.parametrize("reduction", SPACES)
def test_one_exact_step_is_found_wherever_brute_force_finds_one(reduction, size):
    missed, tried = [], 0
    for source, target in itertools.permutations(SPACES[reduction], 2):
        reachable = behaviours(reduction, target, size)
        for behaviour, params in behaviours(reduction, source, size).items():
            if behaviour in reachable:
                result, tried = translated(source, target, params, [1, 1, 1, size], "float16"), tried + 1
                if result.verdict != "exact":
                    missed.append((source, params, target, reachable[behaviour], result.verdict))
    assert tried > 20
    assert not missed
