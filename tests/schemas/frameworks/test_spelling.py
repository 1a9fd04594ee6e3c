"""What `spell` must write although the windows would be the same without it."""

import pytest

from poolserve.kernels.plan import Reduction
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Sliding


@pytest.mark.parametrize(("rank", "data_format"), [(2, None), (3, "NDHWC")])
def test_tensorflow_names_its_usual_format_only_where_the_gradient_needs_it(rank, data_format):
    spec = WindowSpec(Reduction.MAX, [Sliding(2)] * rank, channels_last=True)
    assert OPERATORS["tf.nn.max_pool"].spell(spec)["data_format"] == data_format
