"""Lower a `PoolingSpec` to steps whose calls are legal in a target.

- `toolkit`: what a strategy takes and what it returns.
- `calls`: the strategy that all others end in, one call. It tries `layouts`, and `guesses` at the parameters.
- `strategies`: the longer constructions. Each applies `rewrites` until the windows are ones that the target has.
- `scaling`: puts the divisors right after any strategy.
- `unpooling`: the only strategy for unpooling.
"""
