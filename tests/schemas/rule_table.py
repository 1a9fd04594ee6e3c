"""The generated end of docs/operators.md. `python -m tests.schemas.rule_table` rewrites it."""

import re
from collections import defaultdict
from pathlib import Path

from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.schemas import MENU
from poolserve.schemas.operator.common_rules import known_parameters, required_parameters
from poolserve.schemas.operator.parameters import span
from poolserve.schemas.operator.review import joint_rules
from poolserve.schemas.operator.rules import Level

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARK = "<!-- Generated from here on: python -m tests.schemas.rule_table -->\n"


def table(heads, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [heads, ["---"] * len(heads), *rows])


def code(words):
    return ", ".join(f"`{word}`" for word in dict.fromkeys(words))


def brief(models):
    """The operators' names, with whole frameworks and runs of ranks folded."""
    if len(set(models)) == len(MENU):
        return "all"
    ranks = defaultdict(list)
    for model in dict.fromkeys(models):
        whole = all(other in models for other in MENU.values() if other.framework is model.framework)
        stem, rank = re.fullmatch(r"(.*?)(\d[dD])?", model.name.rpartition(".")[2]).groups()
        ranks[f"{model.framework.prefix} {'' if whole else stem}".strip()] += [rank] if rank and not whole else []
    return ", ".join(stem + "/".join(found) for stem, found in ranks.items())


def operators():
    for model in MENU.values():
        defaults = model.defaults()
        params = [f"{name}={defaults[name]!r}" if name in defaults else name for name in model.parameters()]
        dtypes = (
            ", ".join(model.dtypes).replace(", ".join(NUMBERS), "floats, integers").replace(", ".join(FLOATS), "floats")
        )
        yield f"[{model.name}]({model.source})", code([", ".join(params)]) if params else "", span(model.ranks), dtypes


def rules_between():
    groups = defaultdict(list)
    for model in MENU.values():
        for rule in model.all_rules():
            if rule in (known_parameters, required_parameters, *joint_rules(model, advice=True)):
                groups[rule].append(model)
    for rule, models in groups.items():
        errors = " or ".join(dict.fromkeys(model.error_of(rule) for model in models))
        effects = {Level.LIMIT: f"{errors}; a note if not `strict`", Level.UNCOMPUTED: "note; pooling refuses it"}
        effect = "note" if rule.level is Level.NOTE else effects.get(rule.level, errors)
        text = rule.text.format(ranks="one listed above", dtypes="of a dtype listed above, or an uncomputed one")
        yield code(model.id_of(rule) for model in models), text, effect, brief(models)


def parameter_rules():
    groups = defaultdict(list)
    for model in MENU.values():
        for name, (_, rules) in model.parameters().items():
            groups[name, tuple((rule.name, rule.text) for rule in rules)].append(model)
    for (name, rules), models in sorted(groups.items(), key=lambda item: item[0][0]):
        wanted = [f"{text.partition(' must ')[2][:-1]} (`-{rule.rpartition('-')[2]}`)" for rule, text in rules]
        yield f"`{name}`", "; ".join(wanted), brief(models)


def page():
    sections = {
        "All operators": table(["Operator and source", "Parameters", "Input ranks", "Dtypes"], operators()),
        "Rules on the input and between parameters": table(["Id", "Rule", "If broken", "Operators"], rules_between()),
        "Rules on one parameter": table(["Parameter", "Must", "Operators"], parameter_rules()),
    }
    written = PAGE.read_text().partition(MARK)[0]
    return written + MARK + "".join(f"\n## {title}\n\n{body}" for title, body in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page())
