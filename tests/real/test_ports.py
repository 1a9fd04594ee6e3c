"""Each port's code, run in its real framework."""

import random
from dataclasses import replace

import numpy as np
import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.kernels.dtypes import FLOATS
from poolserve.kernels.plan import Reduction
from poolserve.porting import translation
from poolserve.schemas import MENU
from poolserve.schemas.operator.geometry import empty_window
from tests.real.runner import FRAMEWORKS
from tests.support.calls import SCALE, expected, random_inputs
from tests.support.ports import any_layer, check_port, sources
from tests.support.server import ROOT
from tests.test_docs import blocks

pytestmark = pytest.mark.slow


def check_in(runner, source, target, params, shape, dtype, seed=0, varying=()):
    def run(answer, inputs):
        return runner.run(answer.code, inputs)[0]

    answer = check_port(source, target, params, shape, dtype, seed, run=run, varying=varying)
    if answer.verdict == "exact" and dtype in FLOATS and "onnx" not in runner.framework:
        check_gradient(runner, answer, plan_for(source, params, shape, dtype), seed)
    return answer


def check_gradient(runner, answer, plan, seed):
    """Along a random direction, against a small step of the oracle. The input has no ties, even in 16 bits."""
    rng, exact = np.random.default_rng(seed), replace(plan, dtype=np.dtype("float64"), through_float16=False)
    steps = 128 if plan.dtype.name == "bfloat16" else 1024
    x = 1 + rng.permutation(plan.input_size).reshape(plan.input_shape) / steps
    operands = random_inputs(plan, seed)[1:]
    if any(empty_window(axis) is not None for axis in plan.axes) and not operands:
        return
    if plan.input_size > steps or (operands and np.unique(operands[0]).size < x.size):
        return
    weights, direction = (rng.uniform(0.5, 1, shape) for shape in (plan.output_shape, x.shape))
    _, gradient = runner.run(answer.code, [x.astype(plan.dtype), *operands], weights.astype(plan.dtype))
    before, after = (expected(exact, [x + step * direction, *operands])[0] for step in (0, 1e-6))
    wanted = np.sum(weights * (after - before)) / 1e-6
    assert np.sum(gradient.astype(float) * direction) == pytest.approx(
        wanted, rel=2e-2 if "16" in answer.code + plan.dtype.name else 1e-3
    ), answer.code


def check_all(runner, layers):
    faults = []
    for seed, layer in enumerate(layers):
        try:
            has_size = {"output_size", "output_shape"} & layer[2].keys()
            check_in(runner, *layer, seed, varying=range(len(layer[3])) if seed % 4 == 0 and not has_size else ())
        except Exception as error:
            faults.append(f"{layer}: {error}")
    assert not faults, "\n\n".join(faults)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_operator_ports_to_the_framework(runners, framework):
    rng = random.Random(f"{framework} {SCALE}")
    # Sliding windows have the most ways to go wrong.
    names = [name for name in MENU for _ in range(SCALE * (1 if None in MENU[name].roundings[-1:] else 4))]
    check_all(runners[framework], ((name, framework, *any_layer(rng, name)) for name in names))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_ports_to_each_of_the_frameworks_operators(runners, framework):
    rng, layers = random.Random(f"{framework} {SCALE}"), []
    for target in (name for name, model in MENU.items() if model.framework.prefix == framework):
        reductions = {Reduction.LP: [Reduction.LP], Reduction.AVG: [Reduction.AVG, Reduction.LP]}
        alike = sources(*reductions.get(MENU[target].reductions[0], MENU[target].reductions))
        layers += [(source, target, *any_layer(rng, source)) for source in rng.choices(alike, k=3 * SCALE)]
    check_all(runners[framework], layers)


def test_the_ports_in_the_manual(runners, monkeypatch):
    asked, translate = [], translation.translate
    monkeypatch.setattr(translation, "translate", lambda request: asked.append(request) or translate(request))
    exec(blocks(ROOT / "docs/porting.md", "python"), {})
    monkeypatch.undo()
    in_frameworks = [request for request in asked if request.target in FRAMEWORKS]
    assert len(in_frameworks) > 5
    for request in in_frameworks:
        varying = [axis for axis, size in enumerate(request.input.shape) if not isinstance(size, int)]
        shape = [9 if axis in varying else size for axis, size in enumerate(request.input.shape)]
        call = request.source, request.target, request.params, shape, request.input.dtype
        check_in(runners[request.target], *call, varying=varying)
