import datetime as dt
import math
from copy import replace
from fractions import Fraction

import pytest

from dptui.accounting.balance import Balance, compute_committed_usage
from dptui.accounting.capacity import count_extra_releases
from dptui.accounting.rules import RULES
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit, invert_edits
from dptui.ledger.settings import set_budget, set_dataset
from dptui.ledger.spends import append_imported_rows, record_unplanned_spend, void_spent_release
from dptui.model.records import ChangeEntry
from dptui.model.release import read_release
from dptui.values.errors import ConflictError, InputError, OverBudgetError
from tests.oracles import compute_gaussian_epsilon, is_tight_upper_bound
from tests.support import build_schedule, build_session, spend_planned

AUDIT_INFO = AuditInfo("ana", dt.datetime(2027, 3, 1, 9, 30, tzinfo=dt.UTC))
FIXED_PLAN_BUDGET = {"epsilon": 1, "delta": 1e-6, "accounting": "fixed-plan"}


def build_row(name="new", status="planned", **keys):
    return read_release({"name": name, "status": status, **keys})


def record_test_spend(session, **keys):
    return record_unplanned_spend(session, build_row(status="spent", **keys), AUDIT_INFO)


def spend_next(session, index=0, count=1):
    planned = session.get_releases_by_status("planned")[index]
    return spend_planned(session, planned, replace(planned, count=count), AUDIT_INFO)


def get_names(session):
    return [release.name for release in session.releases]


class TestPlan:
    def test_plan_can_exceed_budget_but_spends_cannot(self):
        session = apply_plan_edits(
            build_session({"epsilon": 1}), [RowEdit(None, build_row(epsilon=0.6, count=2))]
        )
        with pytest.raises(OverBudgetError, match=r"ε is over by 0\.2"):
            spend_next(spend_next(session))

    def test_unchargeable_row_is_rejected(self):
        with pytest.raises(InputError, match="delta: missing"):
            apply_plan_edits(build_session({"epsilon": 1}), [RowEdit(None, build_row(rho=1))])

    def test_undo_restores_order_and_keeps_concurrent_spend(self):
        session = build_session({"epsilon": 9}, *({"name": name, "epsilon": 1} for name in "abcd"))
        a, b, _, d = session.releases
        edits = [
            RowEdit(a, None),
            RowEdit(d, d, 0),
            RowEdit(b, replace(b, count=2)),
            RowEdit(None, build_row(mu=0)),
        ]
        undo = invert_edits(session, edits)
        changed = apply_plan_edits(session, edits)
        assert get_names(changed) == ["d", "b", "c", "new"]
        restored = apply_plan_edits(record_test_spend(changed, name="theirs", epsilon=1), undo)
        assert restored.releases[:4] == session.releases
        assert get_names(restored)[4:] == ["theirs"]

    def test_copied_row_has_new_identity(self):
        session = build_session({"epsilon": 9}, {"epsilon": 1})
        edits = [RowEdit(None, replace(session.releases[0], count=2))]
        copied = apply_plan_edits(session, edits)
        assert len({release.serial for release in copied.releases}) == 2
        assert apply_plan_edits(copied, invert_edits(session, edits)) == session

    def test_stale_edit_of_spent_row_is_rejected(self):
        session = build_session({"epsilon": 9}, {"epsilon": 1})
        with pytest.raises(ConflictError):
            apply_plan_edits(spend_next(session), [RowEdit(session.releases[0], None)])


class TestHistory:
    def test_spend_records_user_time_and_noise(self):
        session = build_session(
            {"epsilon": 9}, {"mechanism": "laplace", "epsilon": 0.5, "count": 3}
        )
        remainder, spent = spend_next(session).releases
        assert (spent.status, spent.by, spent.at, spent.terms.mechanism.innermost.scale) == (
            "spent",
            AUDIT_INFO.by,
            AUDIT_INFO.at,
            2,
        )
        assert (
            remainder.status,
            remainder.count,
            remainder.by,
            remainder.terms.mechanism.innermost.scale,
        ) == (
            "planned",
            2,
            None,
            None,
        )

    @pytest.mark.parametrize("first", ["2027-01-28", "2027-01-31", "2027-03-30", "2028-02-28"])
    @pytest.mark.parametrize("repeat", ["weekly", "monthly", "quarterly", "yearly"])
    def test_spending_occurrences_preserves_due_dates(self, first, repeat):
        session = build_session(
            {"epsilon": 9}, {"epsilon": 1, "count": 6, "date": first, "repeat": repeat}
        )
        dates = [session.releases[0].get_due_date(copy) for copy in range(6)]
        for _ in dates:
            session = spend_next(session)
        assert [release.date for release in session.releases] == dates

    def test_a_spend_can_only_be_voided_and_stays_visible(self):
        session = record_test_spend(build_session({"epsilon": 1}), epsilon=1)
        (spent,) = session.releases
        for new in (None, replace(spent, status="planned")):
            with pytest.raises(InputError, match="only voided"):
                apply_plan_edits(session, [RowEdit(spent, new)])
        with pytest.raises(InputError, match="void_reason: missing"):
            void_spent_release(session, spent, " ", AUDIT_INFO)
        session = void_spent_release(session, spent, " job crashed ", AUDIT_INFO)
        (voided,) = session.releases
        assert (voided.status, voided.void_reason, voided.voided_by) == (
            "void",
            "job crashed",
            "ana",
        )
        assert compute_committed_usage(session).epsilon == 0

    def test_over_budget_spend_is_recorded_with_reason(self):
        session = record_test_spend(
            build_session({"epsilon": 1}), epsilon=2, over_budget_reason="sent by mistake"
        )
        assert compute_committed_usage(session).epsilon == 2
        with pytest.raises(OverBudgetError):
            record_test_spend(session, epsilon=1e-9)

    def test_planned_copy_drops_over_budget_reason(self):
        session = record_test_spend(
            build_session({"epsilon": 1}), epsilon=2, over_budget_reason="sent by mistake"
        )
        copy = replace(session.releases[0], status="planned")
        with pytest.raises(OverBudgetError):
            spend_next(apply_plan_edits(session, [RowEdit(None, copy)]))

    def test_cap_and_dataset_changes_require_reason_after_spend(self):
        session = record_test_spend(build_session({"epsilon": 1}), epsilon=1)
        budget, dataset = (
            session.budget._replace(epsilon=Fraction(3)),
            session.dataset._replace(appearances=2),
        )
        for change, new in ((set_budget, budget), (set_dataset, dataset)):
            with pytest.raises(InputError, match="reason: missing"):
                change(session, new, "", AUDIT_INFO)
            session = change(session, new, "agreed", AUDIT_INFO)
        assert session.changes == (
            ChangeEntry("epsilon", "1", "3", "agreed", AUDIT_INFO.by, AUDIT_INFO.at),
            ChangeEntry("appearances", "1", "2", "agreed", AUDIT_INFO.by, AUDIT_INFO.at),
        )
        assert compute_committed_usage(session).epsilon == 2

    @pytest.mark.parametrize("rule", RULES)
    def test_accountant_stays_locked_after_void(self, rule):
        session = build_session(FIXED_PLAN_BUDGET | {"accounting": rule})
        other = session.budget._replace(accounting="zcdp" if rule == "basic" else "basic")
        assert set_budget(session, other, "", AUDIT_INFO).budget == other
        session = record_test_spend(session, epsilon=0.01)
        manually_edited = session.with_releases((replace(session.releases[0], status="void"),))
        for begun in (
            session,
            void_spent_release(session, session.releases[0], "unsent", AUDIT_INFO),
            manually_edited,
        ):
            with pytest.raises(InputError, match="accounting: is locked"):
                set_budget(begun, other, "please", AUDIT_INFO)


class TestImport:
    def test_a_spend_is_not_imported_twice_even_without_its_noise(self):
        keys = {"name": "Counts", "mechanism": "laplace", "epsilon": 0.3}
        session = record_test_spend(build_session({"epsilon": 9}), **keys)
        with pytest.raises(InputError, match="already in the ledger"):
            append_imported_rows(
                session, [build_row(status="spent", **keys | {"name": "COUNTS"})], AUDIT_INFO
            )

    def test_over_budget_reason_applies_to_its_row_only(self):
        session = build_session({"epsilon": 1})
        exempt = build_row("late", "spent", epsilon=5, over_budget_reason="it went out")
        with pytest.raises(OverBudgetError):
            append_imported_rows(
                session, [build_row("other", "spent", epsilon=2), exempt], AUDIT_INFO
            )
        imported = append_imported_rows(
            session, [build_row("other", "spent", epsilon=1), exempt], AUDIT_INFO
        )
        assert compute_committed_usage(imported).epsilon == 6
        assert imported.changes == (
            ChangeEntry("import", "", "2 spent rows", "", AUDIT_INFO.by, AUDIT_INFO.at),
        )


class TestFrozenPlan:
    PLANNED = compute_gaussian_epsilon("1/25", "1e-6")

    def build_started_session(self, **budget):
        return spend_next(
            build_session(
                FIXED_PLAN_BUDGET | budget,
                {"mechanism": "gaussian", "sigma": 10, "sensitivity": 1, "count": 4},
            )
        )

    def test_over_budget_plan_rejects_first_spend(self):
        with pytest.raises(OverBudgetError, match="the first spend freezes the whole plan"):
            self.build_started_session(epsilon=0.8)

    def test_dropping_or_voiding_refunds_nothing(self):
        session = self.build_started_session()
        remainder, spent = session.releases
        session = void_spent_release(
            apply_plan_edits(session, [RowEdit(remainder, None)]), spent, "unsent", AUDIT_INFO
        )
        assert is_tight_upper_bound(Balance(session).projected.epsilon, self.PLANNED)
        assert count_extra_releases(Balance(session), remainder) == 4

    def test_planned_spends_in_any_order_add_no_cost(self):
        session = spend_next(self.build_started_session(), count=3)
        assert is_tight_upper_bound(compute_committed_usage(session).epsilon, self.PLANNED)

    def test_an_addition_is_charged_in_full(self):
        with pytest.raises(OverBudgetError):
            record_test_spend(self.build_started_session(), mechanism="laplace", epsilon=0.2)
        session = record_test_spend(self.build_started_session(), mechanism="laplace", epsilon=0.1)
        assert is_tight_upper_bound(compute_committed_usage(session).epsilon, self.PLANNED + 0.1)

    def test_unplanned_spend_uses_delta_reserve(self):
        with pytest.raises(OverBudgetError, match="set aside"):
            record_test_spend(self.build_started_session(), epsilon=0.01, delta=1e-9)
        usage = compute_committed_usage(
            record_test_spend(
                self.build_started_session(delta_reserve=5e-7), epsilon=0.01, delta=5e-7
            )
        )
        assert is_tight_upper_bound(usage.epsilon, compute_gaussian_epsilon("1/25", "5e-7") + 0.01)
        assert usage.delta == Fraction("1e-6")

    def test_less_noise_is_an_addition(self):
        session = self.build_started_session()
        remainder = session.releases[0]
        changed = replace(
            remainder,
            terms=remainder.terms.replace_mechanism(
                replace(remainder.terms.mechanism, sigma=Fraction(9))
            ),
        )
        with pytest.raises(InputError, match="not in the frozen plan"):
            apply_plan_edits(session, [RowEdit(remainder, changed)])

    def test_adaptive_choice_of_second_release_is_rejected(self):
        """Either plan passes the tight test, but choosing between them has δ 1.38e-6."""
        session = record_test_spend(
            build_session(FIXED_PLAN_BUDGET), mechanism="laplace", epsilon=0.01
        )
        with pytest.raises(OverBudgetError):
            record_test_spend(session, mechanism="laplace", epsilon=0.9900039)
        with pytest.raises(OverBudgetError):
            record_test_spend(
                session, mechanism="gaussian", sigma=4.2285, sensitivity=1, delta=1e-6
            )

    def test_an_addition_on_the_plans_own_sample_is_not_amplified_again(self):
        keys = {"epsilon": 2, "sample": "panel", "sampling_rate": 0.01}
        session = record_test_spend(
            build_session({"epsilon": 9, "accounting": "fixed-plan"}), **keys
        )
        expected = math.log1p(0.01 * math.expm1(4))
        assert (
            expected <= compute_committed_usage(record_test_spend(session, **keys)).epsilon < 2.07
        )

    def test_a_hand_written_plan_is_frozen_before_anything_changes(self):
        noise = {"mechanism": "gaussian", "sigma": 10, "sensitivity": 1}
        session = build_session(
            FIXED_PLAN_BUDGET, noise | {"status": "spent"}, noise | {"count": 3}
        )
        dropped = apply_plan_edits(session, [RowEdit(session.releases[1], None)])
        assert is_tight_upper_bound(compute_committed_usage(dropped).epsilon, self.PLANNED)

    def test_manual_accountant_edit_keeps_frozen_plan(self):
        session = self.build_started_session()
        with pytest.raises(InputError, match="accounting: is locked"):
            Balance(replace(session, budget=session.budget._replace(accounting="gdp")))

    def test_schedule_violation_matches_admission(self):
        early = build_row(epsilon=0.2, date="2027-01-01")
        session = apply_plan_edits(self.build_started_session(), [RowEdit(None, early, 0)])
        assert build_schedule(session).find_first_violating_step() == 0
        with pytest.raises(OverBudgetError):
            spend_next(session)
