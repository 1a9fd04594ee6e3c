import numpy as np
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile("quick")

_assert_allclose = np.testing.assert_allclose


def assert_allclose(actual, desired, *args, strict=False, **kwargs):
    """As in NumPy 2, which added `strict`."""
    if strict:
        assert np.shape(actual) == np.shape(desired)
        assert np.asarray(actual).dtype == np.asarray(desired).dtype
    _assert_allclose(actual, desired, *args, **kwargs)


if np.__version__.startswith("1."):
    np.testing.assert_allclose = assert_allclose
