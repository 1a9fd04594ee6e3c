"""`out=`: a caller's own tensors that receive the result of a call."""

from poolserve.core.call import Call, Tensors
from poolserve.core.tensors import arrays, overlap
from poolserve.core.typing import Writable
from poolserve.kernels.plan import Array

_SMALL_BYTES = 16 << 10  # copying these takes less time than finding out whether it is needed


def open_out(call: Call, out: Writable | tuple[Writable, ...]) -> Tensors:
    """Return views of a tensor, or of a tuple of them, by the name of the output that each is about to receive.

    Raises `ValueError` if they cannot hold the result. Otherwise autograd is told that they change.
    """
    tensors = out if isinstance(out, tuple) else (out,)
    slots = call.plan.outputs
    if len(tensors) != len(slots):
        raise _misfit(call)
    views = {}
    for position, name in enumerate(slots):
        view = arrays.writable_view(tensors[position])
        slot = slots[name]
        if view.shape != slot.shape or view.dtype != slot.dtype:
            raise _misfit(call)
        _check_each_cell_is_writable(view)
        views[name] = view
    if len(views) > 1 and overlap.share_cells(*views.values()):
        raise ValueError("the two tensors of out share memory, so they cannot hold the result")
    for tensor in tensors:
        arrays.announce_write(tensor)
    return views


def _misfit(call: Call) -> ValueError:
    wanted = [f"{slot.dtype} {list(slot.shape)}" for slot in call.plan.outputs.values()]
    return ValueError(f"out must be {' and '.join(wanted)}")


def _check_each_cell_is_writable(view: Array) -> None:
    flags = view.flags
    if not flags.c_contiguous and overlap.overlaps_itself(view):
        raise ValueError("out has cells that share memory, as an expanded tensor has, so it cannot hold the result")
    if not flags.writeable:
        raise ValueError("out is read-only")


def writes_in_place(call: Call, views: Tensors) -> bool:
    """Return whether to fill the views while the inputs are still being read. If not, copy into them at the end."""
    if call.plan.output_bytes <= _SMALL_BYTES:
        return False
    for view in views.values():
        for tensor in call.inputs.values():
            if overlap.may_change(view, tensor):
                return False
    return True


def copy_into(views: Tensors, outputs: Tensors) -> None:
    """Copy each finished output into the caller's tensor for it."""
    for name, view in views.items():
        view[...] = outputs[name]
