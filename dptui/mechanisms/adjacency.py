"""Adjacency relations: the definitions of neighbouring datasets."""

from collections.abc import Container, Sequence

from dptui.values.errors import InputError

ADD_REMOVE, ZERO_OUT, REPLACE = ADJACENCIES = ("add-remove", "zero-out", "replace")

REPLACE_ACROSS_PARTITIONS = "replace, on a part"
"""`replace` adjacency for a release on one partition, which the record may leave or enter."""

REPLACE_ADJACENCIES: Container[str] = (REPLACE, REPLACE_ACROSS_PARTITIONS)


def require_adjacency(adjacency: str, supported: Sequence[str], key: str, reason: str) -> None:
    """Raise InputError for `key`, citing `reason`, if `adjacency` is not in `supported`."""
    if adjacency not in supported:
        raise make_adjacency_error(adjacency, supported, key, reason)


def make_adjacency_error(
    adjacency: str, supported: Sequence[str], key: str, reason: str
) -> InputError:
    if adjacency == REPLACE_ACROSS_PARTITIONS:
        remedy = "use zero-out adjacency" if ZERO_OUT in supported else "release on all the data"
        return InputError.for_key(
            key, f"{reason}, and a replaced record can leave its part; {remedy}"
        )
    return InputError.for_key(
        key, f"{reason}; it needs {' or '.join(supported)} adjacency, not {adjacency}"
    )
