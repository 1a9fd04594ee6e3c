"""A program that forks at the worst moments for its other thread. The argument names one of its functions."""

import faulthandler
import os
import sys
import threading

import poolserve

PATIENCE_SECONDS = 120


def pools():
    return poolserve.pool("F.max_pool1d(x, 900)", [[list(range(900))]]).item() == 899


def fork_and(work):
    """Start a child that tells by its exit code whether `work` returned True, and shows where it is if it hangs."""
    child = os.fork()
    if child == 0:
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
        os._exit(0 if work() else 1)
    return child


def has_succeeded(child):
    return os.waitpid(child, 0)[1] == 0


def fork_during(work, moments):
    """Fork whenever another thread's `work` first enters a function in `moments`, given as (file's end, name)."""
    ahead = set(moments)
    reached = threading.Semaphore(0)
    forking = threading.Semaphore(0)
    os.register_at_fork(before=forking.release)

    def pause(frame, event, argument):
        for file, name in list(ahead):
            if frame.f_code.co_name == name and frame.f_code.co_filename.endswith(file):
                ahead.remove((file, name))
                reached.release()
                forking.acquire(timeout=1)  # the last fork may still be waiting
                # It goes on if the fork waits for it, and otherwise stays here until the child exists.
                forked.wait(0.2)
        if not ahead:
            sys.settrace(None)

    def traced():
        sys.settrace(pause)
        results.append(work())

    results = []
    children = []
    forked = threading.Event()
    thread = threading.Thread(target=traced)
    thread.start()
    for _ in moments:
        assert reached.acquire(timeout=PATIENCE_SECONDS), ahead
        children.append(fork_and(work))
        forked.set()
        forked.clear()
    thread.join()
    assert results == [True]
    assert [has_succeeded(child) for child in children] == [True] * len(moments)


def compiling():
    fork_during(pools, [("numba/core/compiler.py", "compile_extra"), ("jit/machine.py", "object_code")])


def importing():
    modules = ["core/functions.py", "layers/reading.py", "numba/__init__.py"]
    fork_during(pools, [(module, "<module>") for module in modules])


def holding_locks():
    import poolserve.kernels.cpu  # noqa: F401

    moments = [("/ast.py", "parse"), ("kernels/plan.py", "outputs"), ("jit/cache.py", "read"), ("machine.py", "load")]
    fork_during(pools, moments)


def building_a_model():
    def validates():
        return poolserve.validate("torch.nn.MaxPool2d", kernel_size=2).valid

    assert poolserve.validate  # this imports it
    fork_during(validates, [("_model_construction.py", "complete_model_class")])


def other_code_in_numba():
    import numba

    assert pools()
    fork_during(lambda: numba.njit(lambda: True)(), [("numba/core/compiler.py", "compile_extra")])


def with_a_helper():
    """Print the helper's number and end, leaving a child which lives until its input closes."""
    from poolserve.kernels.cpu.jit.helpers import Helpers

    helpers = Helpers(1)
    helper = helpers.call(os.getpid)
    assert has_succeeded(fork_and(lambda: helpers.call(os.getpid) == os.getpid()))
    assert helpers.call(os.getpid) == helper
    fork_and(sys.stdin.read)
    print(helper, flush=True)
    os._exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
