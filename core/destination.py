"""`out=`: a caller's own tensors that receive the result of a call."""

from typing import Any

from poolserve.core.call import Call, Tensors
from poolserve.core.tensors import arrays, overlap

_SMALL_BYTES = 16 << 10  # copying these takes less time than finding out whether it is needed


def open_out(call: Call, out: Any) -> Tensors:
    """Return views of a tensor, or of a tuple of them, by the name of the output that each is about to receive.

    Raises `ValueError` if they cannot hold the result. Otherwise autograd is told that they change.
    """
    tensors = out if isinstance(out, tuple) else (out,)
    slots = call.plan.outputs
    if len(tensors) != len(slots):
        raise _misfit(call)
    views = {}
    for position, name in enumerate(slots):
        view = views[name] = arrays.writable_view(tensors[position])
        if (view.shape, view.dtype) != slots[name]:
            raise _misfit(call)
        flags = view.flags
        if not flags.c_contiguous and overlap.overlaps_itself(view):
            raise ValueError("out has cells that share memory, as an expanded tensor has, so it cannot hold the result")
        if not flags.writeable:
            raise ValueError("out is read-only")
    if len(views) > 1 and overlap.share_cells(*views.values()):
        raise ValueError("the two tensors of out share memory, so they cannot hold the result")
    for tensor in tensors:
        arrays.announce_write(tensor)
    return views


def _misfit(call: Call) -> ValueError:
    wanted = (f"{dtype} {list(shape)}" for shape, dtype in call.plan.outputs.values())
    return ValueError(f"out must be {' and '.join(wanted)}")


def writes_in_place(call: Call, views: Tensors) -> bool:
    """Return whether to fill the views while the inputs are still being read, or else to copy the result at the end."""
    if call.plan.output_bytes <= _SMALL_BYTES:
        return False
    for view in views.values():
        for tensor in call.inputs.values():
            if overlap.may_change(view, tensor):
                return False
    return True


def copy_into(views: Tensors, outputs: Tensors) -> None:
    for name, view in views.items():
        view[...] = outputs[name]
