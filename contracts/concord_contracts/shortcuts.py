"""What a method may offer so that cross-validation and screens need less work.

Neither may move a score or a call, beyond rounding. `train` uses neither.
"""

from typing import Any, Protocol, runtime_checkable

from concord_contracts.params import Params


@runtime_checkable
class Abridged(Protocol):
    """A method whose `fit` spends time on figures that a fold would throw away."""

    def abridged(self, params: Any) -> Params:
        """Give parameters that fit the same model and threshold, without those figures."""
        ...


@runtime_checkable
class Rotatable(Protocol):
    """A linear method that weighs every shared feature, and sees only samples' inner products.

    Where many outcomes share one panel, its features are replaced by coordinates in the space
    that the panel's samples span.
    """

    rotatable: bool
