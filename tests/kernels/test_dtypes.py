"""NumPy's settings for errors, which each thread has for itself."""

import threading

import numpy as np

from poolserve.kernels.dtypes import ignoring_float_errors


def test_ignoring_errors_gives_each_thread_its_own_settings_back():
    @ignoring_float_errors()
    def overflow(also_in_a_thread):
        if also_in_a_thread:
            thread = threading.Thread(target=overflow, args=[False])
            thread.start()
            thread.join()
        return np.float16(60000) * np.float16(2)

    with np.errstate(over="raise"):
        assert overflow(True) == np.inf
        assert np.geterr()["over"] == "raise"
