"""What every operator is built from.

An operator is one class with two uses. As a Pydantic model, its fields give the parameters' names, defaults and JSON
schema. As a declaration, it lists rules and says how its parameters become windows. Pydantic's own checks decide
nothing: `Review` runs the rules, because it must report every fault at once, and some rules need the input too.

    rules         Rule, and the Fault that a rule's check returns
    parameters    the kinds of parameter, each with its own rules
    geometry      how windows lie along one axis
    inputs        the input's shape and dtype, and the geometry that follows
    declaration   Declaration: all that an operator states about itself
    common_rules  the rules that several frameworks share
    review        Review: runs a declaration's rules on one call, and gives the plan
    model         Operator: a Declaration whose Pydantic validator is a Review. Frameworks subclass this.
"""
