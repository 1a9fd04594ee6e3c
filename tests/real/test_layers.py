"""A call in text, and a live layer, mean to poolserve what they mean to their framework."""

import random

import numpy as np
import pytest

from poolserve.core.layers import resolve
from poolserve.porting.codegen.text import literal
from poolserve.schemas.names import spellings
from poolserve.schemas.operator.review import Review
from tests.real.runner import FRAMEWORKS, Refused
from tests.support.calls import SCALE, any_call, difference, expected, random_inputs

pytestmark = pytest.mark.slow

IMPORTS = {"tf": "import tensorflow as tf", "mint": "import mindspore"}
LIVE = """
from poolserve.core.layers import resolve
from poolserve.core.answers.validation import plan_for
live, written = (plan_for(*resolve(layer)[:2], {shape}, {dtype!r}) for layer in ({text}, {text!r}))
assert live == written, resolve({text})
"""
NAMES = [name for name, each in spellings().items() if each.model.framework.prefix in FRAMEWORKS and "onnx" not in name]


def runnable_calls(name, count):
    """Each with as many positional arguments as can be, then fewer."""
    spelling, rng = spellings()[name], random.Random(f"{name} {SCALE}")
    while count:
        params, shape, dtype = any_call(rng, spelling.model.name)
        params = {
            key: value for key, value in params.items() if spelling.tensors or key not in spelling.model.call_parameters
        }
        filled = spelling.model.defaults() | params if rng.random() < 0.5 else params
        review = Review(spelling.model, filled, shape, dtype, advice=True)
        if review.violations or review.gaps or any("empty-window" in note.rule for note in review.notes):
            continue
        filled = {key: value for key, value in filled.items() if value is not None or key in ("stride", "strides")}
        leading = next((at for at, key in enumerate(spelling.order) if key not in filled), len(spelling.order))
        if name == "mindspore.nn.MaxPool3d" and "pad_mode" not in filled:
            continue
        by_place = spelling.order[: rng.choice([leading, leading, rng.randint(0, leading)])]
        arguments = [literal(filled[key]) for key in by_place]
        arguments += [f"{key}={literal(value)}" for key, value in filled.items() if key not in by_place]
        arguments += [f"dtype={dtype!r}"] * name.startswith("keras")
        yield f"{name}({', '.join([*['x', 'indices'][: spelling.tensors], *arguments])})", shape, dtype
        count -= 1


@pytest.mark.parametrize("name", NAMES)
def test_a_call_is_read_as_its_framework_reads_it(runners, name):
    framework, faults = spellings()[name].model.framework.prefix, []
    for text, shape, dtype in runnable_calls(name, 8 * SCALE):
        operator, params, _ = resolve(text)
        plan = Review(spellings()[operator].model, params, shape, dtype).plan()
        inputs = random_inputs(plan, seed=0)
        tensors = ", ".join(["x", "indices"][: len(inputs)])
        applied = text if spellings()[name].tensors else f"{text}({tensors})"
        code = f"{IMPORTS.get(framework, f'import {framework}')}\ndef pool({tensors}): return {applied}"
        if not spellings()[name].tensors:
            code += LIVE.format(text=text, shape=shape, dtype=dtype)
        try:
            found = difference(runners[framework].run(code, inputs)[0], expected(plan, inputs), plan)
        except Refused as error:
            found = str(error)
        faults += [f"{text} {shape} {dtype}: {found}"] * bool(found)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("MaxPool2d", "3, 2, 1, 1, True"), ("AvgPool2d", "3, 2, 1, True, False"), ("AdaptiveAvgPool2d", "5")],
)
def test_a_live_layer_of_mint_which_has_no_cpu_kernel(runners, name, arguments):
    code = LIVE.format(text=f"mindspore.mint.nn.{name}({arguments})", shape=[1, 2, 8, 8], dtype="float32")
    (output,), _ = runners["mindspore"].run(f"import mindspore{code}def pool(x): return x", [np.ones(1)])
    assert output.tolist() == [1]


@pytest.mark.parametrize("framework", ["torch", "mindspore"])
def test_a_size_given_with_the_tensors_is_used(runners, framework):
    text = f"{framework}.nn.MaxUnpool2d(2)(x, indices, output_size=(1, 1, 5, 5))"
    operator, params, _ = resolve(text)
    plan = Review(spellings()[operator].model, params, (1, 1, 2, 2), "float32").plan()
    inputs = random_inputs(plan, seed=0)
    outputs, _ = runners[framework].run(f"import {framework}\ndef pool(x, indices): return {text}", inputs)
    assert outputs[0].shape == (1, 1, 5, 5)
    assert not difference(outputs, expected(plan, inputs), plan)


@pytest.mark.parametrize("framework", ["torch", "mindspore"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_real_print_is_read_with_a_note_on_the_option_that_it_hides(runners, framework, rank):
    code = f"""
import {framework}
from poolserve.core.layers import resolve
from poolserve.core.answers.validation import plan_for
layer = {framework}.nn.AvgPool{rank}d(2, 2, ceil_mode=True)
shape = [1, 1] + [7] * {rank}
operator, params, notes_for = resolve(str(layer))
assert "ceil_mode=False" in notes_for(shape)[0].message
assert plan_for(operator, params, shape, "float32").output_shape[-1] == 3
assert plan_for(operator, params | dict(ceil_mode=True), shape, "float32").output_shape[-1] == 4
def pool(x): return layer(x)
"""
    (output,), _ = runners[framework].run(code, [np.ones([1, 1] + [7] * rank, np.float32)])
    assert output.shape[-1] == 4


def test_mint_orders_and_defaults_its_arguments_as_we_do(runners):
    for name in (name for name in spellings() if ".mint." in name):
        spelling = spellings()[name]
        order = [
            key
            for key in spelling.order
            if key != "atlas_precision" and (spelling.tensors or key != "output_size" or "Adaptive" in name)
        ]
        ours = [(key, spelling.model.defaults().get(key, "required")) for key in order]
        default = "'required' if p.default is p.empty else p.default"
        theirs = f"[(p.name, {default}) for p in signature({name}).parameters.values()]"
        check = f"assert {theirs}[{spelling.tensors}:] == {ours}, {name!r}"
        runners["mindspore"].run(
            f"import mindspore\nfrom inspect import signature\n{check}\ndef pool(x): return x", [np.ones(1)]
        )
