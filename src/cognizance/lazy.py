"""A cached attribute for objects that threads use side by side."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, which all instances share.

    The value is left out of pickles and copies, which compute their own: it may suit only this
    process or this processor.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: Any, name: str) -> None:
        self._name = name
        whole_state = owner.__getstate__

        def state_without_value(instance: Any) -> Any:
            state = whole_state(instance)
            if isinstance(state, dict):
                return {key: value for key, value in state.items() if key != name}
            return state

        owner.__getstate__ = state_without_value

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value
