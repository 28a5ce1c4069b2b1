"""Adapter tests that need no third-party library. `make interop` runs the others."""

import pytest

import dptui
from tests.support import build_session_toml, write_session


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"measurement": 0.5, "d_in": 1}, "must be an OpenDP"),
        ({"event": "run"}, "no bound for str"),
    ],
)
def test_unsupported_object_is_rejected_and_not_recorded(tmp_path, keys, cause):
    path = write_session(tmp_path, build_session_toml({"epsilon": 1}))
    with pytest.raises(dptui.InputError, match=cause):
        dptui.spend(path, "query", **keys)
    assert not dptui.load(path).releases
