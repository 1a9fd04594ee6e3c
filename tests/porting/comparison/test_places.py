"""Where two outputs differ."""

import numpy as np
import pytest

import poolserve
from poolserve.porting.comparison import places
from tests.support.comparisons import AVG, PADDED, X


def describe(shape, *regions):
    wrong = np.zeros(shape, bool)
    for region in regions:
        wrong[region] = True
    return places.describe(wrong, range(2, len(shape)))


@pytest.mark.parametrize(
    ("regions", "words"),
    [
        ([np.s_[1, 2, 3, 4]], "only the cell at [1, 2, 3, 4]"),
        ([np.s_[0, 0, 0, :2]], "only the cells at [0, 0, 0, 0] and [0, 0, 0, 1]"),
        ([np.s_[..., -1]], "only the last column"),
        ([np.s_[:, :, :2], np.s_[:, :, -1]], "only the first 2 and last rows"),
        ([np.s_[:, :, 0], np.s_[..., -1]], "only the first row and the last column"),
        ([np.s_[:, 1], np.s_[:, 4]], "only channels 1 and 4"),
        ([np.s_[:, 2:6]], "only channels 2 to 5"),
        ([np.s_[1, 2, -1]], "only the last row, in channel 2, in batch item 1"),
        ([np.s_[:, ::2]], "50% of the cells, all over"),
    ],
)
def test_the_words(regions, words):
    assert describe((2, 8, 7, 9), *regions)[0] == words


def test_a_large_plane_is_drawn_in_bins():
    _, picture = describe((1, 2, 64, 3), np.s_[0, 0, 0])
    assert len(picture) == 32
    assert picture[0] == [0.25, 0.25, 0.25]
    assert picture[1] == [0, 0, 0]


def test_a_cause_says_where_and_what_to_set():
    comparison = poolserve.compare(AVG, X, poolserve.pool(AVG, X, count_include_pad=False, **PADDED), **PADDED)
    assert comparison.where == "only the first row and column"
    assert [(cause.kinds, cause.fix) for cause in comparison.causes] == [(["divisor"], "count_include_pad=True")]
    assert comparison.picture[0][:2] == [1, 1]
    assert comparison.picture[1][:2] == [1, 0]
