"""Converting a spend of an OpenDP measurement or a DpEvent to the keys of releases."""

import sys
import uuid
from collections.abc import Mapping
from typing import Any

from dptui.adapters.events import (
    NOT_PRIVATE,
    EventContext,
    ReleaseKeys,
    convert_event,
    nest_in_part,
)
from dptui.model.release import RELEASE_FIELDS
from dptui.model.session import Session
from dptui.values.errors import InputError
from dptui.values.fields import parse_fields_or_raise
lazy from dptui.adapters.opendp import convert_measurement

_MECHANISMS_WITH_DELTA = {"gaussian", "discrete-gaussian", "dp-sgd", "dp-ftrl"}


def convert_library_spend(keys: Mapping[str, Any], session: Session) -> list[ReleaseKeys]:
    """Convert the `measurement` or `event` in `keys`, and add the other keys to each release."""
    caller_keys = {key: value for key, value in keys.items() if value is not None}
    if "measurement" in caller_keys:
        if "opendp" not in sys.modules:  # avoids importing an optional dependency
            raise InputError.for_key("measurement", "must be an OpenDP measurement or query")
        source, d_in = caller_keys.pop("measurement"), caller_keys.pop("d_in", None)
        release = convert_measurement(source, d_in, caller_keys, session.dataset)
        caller_keys.pop("delta", None)
        return [
            _merge_keys(
                {key: value for key, value in release.items() if value is not None}, caller_keys
            )
        ]
    event_keys = {key: caller_keys.pop(key) for key in caller_keys.keys() & {"count", "delta"}}
    event_values = parse_fields_or_raise(event_keys, RELEASE_FIELDS)
    # A retry must derive the same sample and partition names.
    label = (
        uuid.uuid5(uuid.NAMESPACE_OID, str(caller_keys["id"]))
        if "id" in caller_keys
        else uuid.uuid4()
    )
    context = EventContext(session.dataset, label.hex[-12:])
    releases = convert_event(caller_keys.pop("event", None), event_values.get("count", 1), context)
    if NOT_PRIVATE in releases:
        raise InputError.for_key("event", "is not private: some of it has no noise, or no finite ε")
    if not releases:
        raise InputError.for_key("event", "releases nothing, so there is nothing to record")
    if "delta" in event_values:
        releases = _split_delta(event_values["delta"], releases)
    if len(releases) == 1:
        return [_merge_keys(releases[0], caller_keys)]
    return [
        _merge_keys(keys, caller_keys | _number_release(caller_keys, ordinal))
        for ordinal, keys in enumerate(releases, 1)
    ]


def _split_delta(delta: Any, releases: list[ReleaseKeys]) -> list[ReleaseKeys]:
    """Divide `delta` evenly among the queries that need a δ under basic composition."""

    def get_delta_key(keys: ReleaseKeys) -> str | None:
        if "rho" in keys:
            return "at_delta"
        return "delta" if keys.get("mechanism") in _MECHANISMS_WITH_DELTA else None

    profile_count = sum(keys["count"] for keys in releases if get_delta_key(keys))
    return [
        keys | {key: delta / profile_count} if (key := get_delta_key(keys)) else keys
        for keys in releases
    ]


def _number_release(caller_keys: ReleaseKeys, ordinal: int) -> ReleaseKeys:
    suffixes = {"name": f", release {ordinal}", "id": f"-{ordinal}"}
    return {
        key: f"{caller_keys[key]}{suffix}" for key, suffix in suffixes.items() if key in caller_keys
    }


def _merge_keys(release: ReleaseKeys, caller_keys: ReleaseKeys) -> ReleaseKeys:
    if conflicts := sorted(release.keys() & caller_keys.keys() - {"note", "part"}):
        raise InputError.for_key(conflicts[0], "is set by the measurement or event; remove it")
    merged = caller_keys | release
    if "note" in release and "note" in caller_keys:
        merged["note"] = f"{caller_keys['note']} {release['note']}"
    return merged | nest_in_part(caller_keys["part"], release) if "part" in caller_keys else merged
