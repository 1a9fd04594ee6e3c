"""Only for the playground's second translator, and to be deleted with it."""

from poolserve.porting.translation.lowering.spellings import spell_params as spelled

__all__ = ["spelled"]
