import datetime as dt
from copy import replace
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits, build_step_edits, extract_step_row
from dptui.ledger.row_edits import invert_edits
from tests.support import build_schedule, build_session, spend_step

AUDIT_INFO = AuditInfo("analyst", dt.datetime(2027, 1, 1, tzinfo=dt.UTC))
ROWS = st.fixed_dictionaries(
    {
        "epsilon": st.just(0.1),
        "count": st.integers(1, 6),
        "id": st.just("job"),
        "date": st.sampled_from(["2027-01-15", "2027-01-30", "2027-01-31", "2028-02-29"]),
    },
    optional={"repeat": st.sampled_from(["daily", "monthly", "yearly"])},
)


def list_steps(session):
    schedule = build_schedule(session)
    steps = map(schedule.get_step, range(schedule.length))
    return [(step.date, step.row.terms.mechanism.innermost.epsilon) for step in steps]


def select_step(row, number):
    session = build_session({"epsilon": 5}, row)
    number %= row["count"]
    return session, number, build_schedule(session).get_step(number), list_steps(session)


@given(ROWS, st.integers(0, 5))
def test_skipping_drops_that_step_alone_and_can_be_undone(row, number):
    session, number, step, before = select_step(row, number)
    edits = build_step_edits(session, step, None)
    skipped = apply_plan_edits(session, edits)
    assert list_steps(skipped) == before[:number] + before[number + 1 :]
    assert apply_plan_edits(skipped, invert_edits(session, edits)) == session


@given(ROWS, st.integers(0, 5))
def test_adjusting_changes_that_step_alone(row, number):
    session, number, step, before = select_step(row, number)
    step_row = extract_step_row(step)
    new = replace(
        step_row,
        terms=step_row.terms.replace_mechanism(
            replace(step_row.terms.mechanism, epsilon=Fraction(1))
        ),
    )
    before[number] = before[number][0], 1
    assert list_steps(apply_plan_edits(session, build_step_edits(session, step, new))) == before


@given(ROWS, st.integers(0, 5))
def test_a_step_is_spent_on_its_own_date(row, number):
    session, number, step, before = select_step(row, number)
    spent = spend_step(session, step, replace(step.row, count=1), AUDIT_INFO)
    assert [(r.date, r.count) for r in spent.get_releases_by_status("spent")] == [
        (before[number][0], 1)
    ]
    assert list_steps(spent) == before[:number] + before[number + 1 :]
