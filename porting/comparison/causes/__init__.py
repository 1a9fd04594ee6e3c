"""The mistakes that porters make. Each kind is one `Cause`, which holds its changes, their messages and its fix.

To add one, such as a maximum that starts from 0:

1. Add a member to `CauseKind`, in schemas/messages/comparison.py. Its place matters: a pair of mistakes is made in
   that order, so one that changes the geometry goes before those that change the arithmetic.
2. Write a `Cause` for it, under `@register`, in one of the modules here. `WrongDivisor` is a short one to copy.
3. If no field of `Variant` can express the mistake, add one, and act on it in variants/evaluation.py.
   - A field that moves windows must show in `Variant.axes`, by which trials cut their samples out of the input.
   - A field that changes which cell wins a maximum also needs variants/maxima.py, which works out the indices.
4. Plant the mistake in tests/support/mistakes.py, and list it in docs/comparing.md.

The search then tries it alone and in pairs. A further case of a known kind is only one more `yield` in that cause.
"""

# Importing a module registers its causes.
from poolserve.porting.comparison.causes import arithmetic, indices, layout, padding, windows  # noqa: F401
from poolserve.porting.comparison.causes.cause import REGISTERED
from poolserve.schemas.messages.comparison import CauseKind

CAUSES = tuple(REGISTERED[kind] for kind in CauseKind)
