"""Say whether another implementation's output is a layer's, and if not, which mistake it made.

The idea is to make the mistake ourselves. A *variant* is one way to compute the layer. A *cause*, such as a wrong
divisor, proposes small *changes* to a variant. A *candidate* is one change or two, and it is reported only if its
variant reproduces every observed cell.

    observation.py  reads and checks what the other implementation gave
    case.py         the layer that was meant, its input, and both outputs
    comparer.py     the entry point: measures first, and then runs the search in short slices
    errors.py       how far the outputs differ
    places.py       where they differ
    memory.py       the most memory that all this takes
    variants/       what a variant is, and how it is computed and laid out
    causes/         one class for each kind of mistake, with its changes, messages and fix; add a new one there
    search/         in which order candidates are tried, and when one is believed
    closeness/      whether two numbers differ by more than rounding

Take `AvgPool1d(3, 1, 1)` on [3, 6, 9]. It gives [3, 6, 5], but a port gave [4.5, 6, 7.5].

1. `Case.of` turns the call into the variant that was meant, which has `divisor=Divisor.PADDED`.
2. `Comparer` has `closeness` mark the first and the last cell as wrong. `errors` and `places` describe that.
3. `search.candidates` asks each cause for its changes. Those that give another shape, such as a stride of 2, are
   dropped before anything is computed.
4. `search.trials` computes each of the rest on a few cells, where nearly all fail. `WrongDivisor` proposes
   `divisor=Divisor.REAL`, which passes there and then on the whole tensor.
5. `search.chance` finds that so close a fit is no luck.
6. `causes.fixes` has the operator spell both variants, and the parameter that differs is the fix. The answer is
   "padding is left out of the divisor", with `count_include_pad=True`.

Had no single change fitted, pairs would have been tried.
"""
