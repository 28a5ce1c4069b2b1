"""Memoization on immutable instances that are as expensive to hash as to recompute from."""

from collections.abc import Callable, Hashable
from functools import cached_property, wraps
from typing import Any, Concatenate


class Memoizable:
    """Mixin that stores the results of `memoize_on_instance` functions."""

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        return {}


def memoize_on_instance[Source: Memoizable, **P, Value](
    function: Callable[Concatenate[Source, P], Value],
) -> Callable[Concatenate[Source, P], Value]:
    """Decorate `function` to cache its results in the `memo` of its first argument."""

    @wraps(function)
    def wrapper(instance: Source, /, *args: P.args, **kwargs: P.kwargs) -> Value:
        memo, key = instance.memo, (function, *args, *kwargs.items())
        if key not in memo:
            memo[key] = function(instance, *args, **kwargs)
        value: Value = memo[key]
        return value

    return wrapper
