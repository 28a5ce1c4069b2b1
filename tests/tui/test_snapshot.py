"""What the app shows before a numerical bound is ready."""

import pytest

from dptui.accounting.rules import RULES
from dptui.tui.snapshot import Snapshot
from tests.generated_sessions import generate_session_toml
from tests.support import parse_session


@pytest.mark.parametrize("rule", RULES)
def test_provisional_usage_is_never_below_final_usage(rule):
    snapshot = Snapshot(parse_session(generate_session_toml(rule, 10, seed=1)))
    bounds = snapshot.compute_provisional_usage()
    assert snapshot.is_fast != bool(bounds)
    final_usages = snapshot.balance.spent, snapshot.balance.projected
    for bound, final in zip(bounds or final_usages, final_usages, strict=True):
        assert final.epsilon <= bound.epsilon < 1.3 * final.epsilon
