"""Write docs/reference.md from the operators' declarations: python -m tests.schemas.rule_table"""

import re
from collections import defaultdict
from pathlib import Path

from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.schemas import MENU
from poolserve.schemas.operator.parameters import span
from poolserve.schemas.operator.rules import Level

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

These tables give the parameters, input ranks, dtypes and rules of each operator that `poolserve operators` lists.
[Operators](operators.md) explains what the operators compute and how to read a verdict.

<!-- This whole page is generated: python -m tests.schemas.rule_table -->
"""


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def as_code(words):
    """Return each distinct word in backticks."""
    return ", ".join(f"`{word}`" for word in dict.fromkeys(words))


def short_names(models):
    """Return the operators' names with ranks and whole frameworks folded, such as `torch MaxPool1d/2d, onnx`."""
    if len(set(models)) == len(MENU):
        return "all"
    ranks_by_stem = {}
    for model in dict.fromkeys(models):
        siblings = [other for other in MENU.values() if other.framework is model.framework]
        if all(sibling in models for sibling in siblings):
            ranks_by_stem[model.framework.prefix] = []
            continue
        stem, rank = re.fullmatch(r"(.*?)(\d[dD])?", model.name.rpartition(".")[2]).groups()
        ranks = ranks_by_stem.setdefault(f"{model.framework.prefix} {stem}", [])
        if rank:
            ranks.append(rank)
    return ", ".join(stem + "/".join(ranks) for stem, ranks in ranks_by_stem.items())


def signature(model):
    if not model.parameters():
        return ""
    defaults = model.defaults()
    params = [f"{name}={defaults[name]!r}" if name in defaults else name for name in model.parameters()]
    return f"`{', '.join(params)}`"


def short_dtypes(model):
    text = ", ".join(model.dtypes)
    text = text.replace(", ".join(NUMBERS), "floats, integers")
    return text.replace(", ".join(FLOATS), "floats")


def operator_rows():
    for model in MENU.values():
        yield f"[{model.name}]({model.source})", signature(model), span(model.ranks), short_dtypes(model)


def effect(rule, models):
    """Return what happens if the rule is broken."""
    if rule.level is Level.NOTE:
        return "note"
    if rule.level is Level.UNCOMPUTED:
        return "note; pooling refuses it"
    errors = " or ".join(dict.fromkeys(model.error_of(rule) for model in models))
    if rule.level is Level.LIMIT:
        return f"{errors}; a note if not `strict`"
    return errors


def joint_rules_of(model):
    """Return the rules that do not come from one parameter's kind."""
    own = set()
    for parameter in model.parameters().values():
        own.update(parameter.rules)
    return [rule for rule in model.all_rules() if rule not in own]


def joint_rule_rows():
    # Rules that read alike share a row, even if their checks differ.
    rules = {}
    users = defaultdict(list)
    for model in MENU.values():
        for rule in joint_rules_of(model):
            key = (rule.name, rule.text, rule.params)
            rules[key] = rule
            users[key].append(model)
    for key, rule in rules.items():
        models = users[key]
        ids = as_code(model.id_of(rule) for model in models)
        text = rule.text.format(ranks="one listed above", dtypes="of a dtype listed above, or an uncomputed one")
        yield ids, text, effect(rule, models), short_names(models)


def requirement(name, rule):
    """Shorten "`stride` must be an integer." to "be an integer (`-type`)"."""
    words = rule.text.removeprefix(f"`{name}` must ").removesuffix(".")
    aspect = rule.name.rpartition("-")[2]
    return f"{words} (`-{aspect}`)"


def parameter_rule_rows():
    users = defaultdict(list)
    for model in MENU.values():
        for name, parameter in model.parameters().items():
            requirements = "; ".join(requirement(name, rule) for rule in parameter.rules)
            users[name, requirements].append(model)
    for name, requirements in sorted(users, key=lambda key: key[0]):
        yield f"`{name}`", requirements, short_names(users[name, requirements])


def page():
    sections = {
        "All operators": table(["Operator and source", "Parameters", "Input ranks", "Dtypes"], operator_rows()),
        "Rules on the input and between parameters": table(["Id", "Rule", "If broken", "Operators"], joint_rule_rows()),
        "Rules on one parameter": table(["Parameter", "Must", "Operators"], parameter_rule_rows()),
    }
    return INTRODUCTION + "".join(f"\n## {title}\n\n{body}" for title, body in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page())
