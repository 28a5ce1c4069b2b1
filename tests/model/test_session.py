"""The views that a session derives from its stored ledger, and the digests that files store."""

from copy import replace

from dptui.model.identity import (
    compute_record_fingerprint,
    compute_release_fingerprint,
    compute_release_signature,
)
from tests.support import parse_session

TEXT = """
format = 2
[budget]
epsilon = 5

[[release]]
name = "Counts"
status = "planned"
epsilon = 0.5
count = 3
tags = ["team/a"]

[[history]]
records = [
  { spend = "a1", name = "Counts", epsilon = 0.5, plan = "Counts" },
  { spend = "a2", name = "Sums", epsilon = 1 },
  { void = "b1", target = "a2", name = "Sums", reason = "unpublished" },
  { change = "c1", key = "epsilon", old = "4", new = "5", reason = "approved" },
  { frozen = "d1", name = "Counts", epsilon = 0.5, count = 3 },
]
"""


def test_with_releases_replaces_only_the_releases():
    session = parse_session(TEXT)
    assert [(row.status, row.count) for row in session.releases] == [
        ("planned", 2),
        ("spent", 1),
        ("void", 1),
    ]
    for rows in ((), session.releases[:2], session.releases):
        what_if = session.with_releases(iter(rows))
        assert what_if.releases == rows
        assert (what_if.frozen, what_if.changes) == (session.frozen, session.changes)


def test_with_frozen_plan_replaces_only_the_frozen_plan():
    session = parse_session(TEXT)
    for rows in ((), session.releases[:1]):
        what_if = session.with_frozen_plan(iter(rows))
        assert what_if.frozen == rows != session.frozen
        assert (what_if.releases, what_if.changes) == (session.releases, session.changes)


def test_equality_compares_views_and_ignores_uids():
    session = parse_session(TEXT)
    assert session == parse_session(TEXT.replace('"a1"', '"a9"'))
    assert session != replace(session, name="other")
    # `Release.__eq__` ignores `known_as`, so only the derived remainder differs.
    unlinked = parse_session(TEXT.replace("count = 3\n", 'count = 3\nknown_as = "Other"\n'))
    assert unlinked.stored_ledger == session.stored_ledger
    assert unlinked != session


def test_stored_digests_are_stable():
    stored_ledger = parse_session(TEXT).stored_ledger
    assert compute_release_signature(stored_ledger.rows[0]) == "a15519b8"
    assert compute_release_fingerprint(stored_ledger.rows[0]) == "80a672b3"
    assert compute_record_fingerprint(stored_ledger.records[0]) == "e176577b"
