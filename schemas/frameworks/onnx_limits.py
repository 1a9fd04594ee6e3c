"""The parts from which a target makes its own ONNX operators, with limits. `schemas/targets.py` lists the steps."""

from poolserve.kernels.plan import Reduction
from poolserve.schemas.frameworks import onnx
from poolserve.schemas.operator.declaration import Framework, Rules
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import Fault, Rule, rule, show


def onnx_toolchain(name: str, prefix: str) -> Framework:
    """Return the record of a toolchain that takes ONNX's nodes. Its ports are still run in ONNX Runtime."""
    return onnx.ONNX._replace(name=name, prefix=prefix, needs_full_name=True)


def limited(
    toolchain: Framework,
    node: type[onnx.Node],
    limits: Rules = (),
    *,
    dtypes: tuple[str, ...] | None = None,
    rank: int | None = None,
    **class_variables: object,
) -> type[Operator]:
    """Return a node as a toolchain takes it: with ONNX's own rules, and then the `limits`.

    `dtypes` narrows the node's dtypes, and `rank` fixes the number of pooled axes. `Declaration` lists the other
    class variables.
    """
    needless_rules = [onnx.runtime_needs_older_opset]  # the target's record says in which opsets it has a node
    if rank:
        needless_rules.append(onnx.axes_not_computed)
        class_variables |= {"rank": rank, "ranks": (rank + 2,)}
    if dtypes:
        class_variables |= {"dtypes": dtypes, "example": node.example._replace(dtype=dtypes[-1])}
    onnx_rules = [onnx_rule for onnx_rule in node.rules if onnx_rule not in needless_rules]
    name = f"{toolchain.prefix}.{node.__name__}"
    return node.named(name, framework=toolchain, rules=(*onnx_rules, *limits), **class_variables)


def left_out(*names: str, vendor: str) -> Rule:
    """Return the rule that these attributes keep their defaults. An operator can have one such rule."""

    @rule(f"These are not supported, so they keep their defaults: {', '.join(names)}.", *names, per_param=True)
    def not_supported(op: Operator, x: Input, name: str) -> Fault | None:
        value = getattr(op, name)
        default = op.defaults()[name]
        if value == default:
            return None
        # Dilations of 1 do no harm, except that up to opset 18 an average does not even have the attribute.
        if name == "dilations" and max(value) == 1 and op.reduction is not Reduction.AVG:
            return None
        return Fault(name, f"{name} is {show(value)}, which {vendor}'s {op.short_name} does not support", default)

    return not_supported


def kernel_at_most(longest_side: int) -> Rule:
    """Return the rule that no side of the kernel is longer than this."""

    @rule(f"A side of the kernel is at most {longest_side}.", "kernel_shape")
    def kernel_side(op: onnx.Pool, x: Input) -> Fault | None:
        if max(op.kernel_shape) <= longest_side:
            return None
        legal = [min(side, longest_side) for side in op.kernel_shape]
        message = f"kernel_shape is {list(op.kernel_shape)}, but a side is at most {longest_side}"
        return Fault("kernel_shape", message, legal)

    return kernel_side
