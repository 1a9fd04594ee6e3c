"""The parts that tensors play in a call or in a comparison."""

from enum import StrEnum


class Role(StrEnum):
    """What a tensor is for. The value is the tensor's name in JSON, in a form, in an `.npz` file and in a `Plan`.

    A role equals its value, so either finds an entry in a dict. orjson takes only the value as a key.
    """

    INPUT = "input"
    INDICES = "indices"  # where each maximum lay: an output of max pooling, and an input of unpooling
    GRAD_OUTPUT = "grad_output"
    OUTPUT = "output"
    OBSERVED = "observed"  # the output of another implementation, which is compared with ours
    OBSERVED_INDICES = "observed_indices"

    @property
    def holds_indices(self) -> bool:
        """Return whether the tensor holds positions, which are integers whatever the input's dtype."""
        return self in (Role.INDICES, Role.OBSERVED_INDICES)

    @property
    def is_observed(self) -> bool:
        """Return whether the tensor comes from the implementation that is being compared."""
        return self in (Role.OBSERVED, Role.OBSERVED_INDICES)

    @property
    def indices_role(self) -> "Role":
        """Return the role of indices that come in one file or reply with this tensor."""
        if self.is_observed:
            return Role.OBSERVED_INDICES
        return Role.INDICES
