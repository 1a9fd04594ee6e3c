"""The layers and the input that most tests of `compare` use, and ways to read its answer."""

from unittest import mock

import numpy as np

import poolserve
from poolserve.core.call import Call
from poolserve.core.job import Job
from poolserve.kernels import cpu
from poolserve.porting.comparison.observation import Observation
from poolserve.porting.comparison.search.diagnosis import Diagnosis
from tests.support.messages import tensor

MAX = "torch.nn.MaxPool2d"
AVG = "torch.nn.AvgPool2d"
PADDED = {"kernel_size": 3, "stride": 2, "padding": 1}
X = tensor(2, 5, 14, 18)


def measure(*args, **kwargs):
    """Compare without the search for causes, which takes nearly all the time of a mismatch that has none."""
    with mock.patch.object(Diagnosis, "search", return_value=()):
        return poolserve.compare(*args, **kwargs)


def kinds_of(comparison):
    return [cause.kinds for cause in comparison.causes]


def messages_of(comparison):
    return [cause.message for cause in comparison.causes]


def maximum_with_indices(x):
    return poolserve.pool(MAX, x, return_indices=True, **PADDED)


def maximum_padded_with_zeros(x):
    """Return the values and the indices of a port that pads with zeros and then pools."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return poolserve.pool(MAX, padded, kernel_size=3, stride=2, return_indices=True)


def comparer_arguments(operator, x, observed, observed_indices=None, indices=None, **params):
    """Return the signature, the finished job and the observation that a `Comparer` takes."""
    call = Call.from_python(operator, params, x, None, True, indices=indices)
    job = Job(call)
    cpu.fill(call.plan, *job.arrays)
    return call.signature, job, Observation.from_python(call, observed, observed_indices, None, None)
