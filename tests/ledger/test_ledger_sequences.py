"""Random operations by two writers on one file, against a model of a few lists and sums."""

import tempfile
from collections import Counter
from copy import replace
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import dptui
from dptui.accounting.balance import Balance, compute_committed_usage, get_used_amount
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit, invert_edits
from dptui.ledger.settings import set_budget
from dptui.ledger.spends import append_imported_rows, void_spent_release
from dptui.model.release import read_release
from dptui.storage.session_file import SessionFile
from dptui.values.errors import InputError, OverBudgetError
from tests.support import build_session_toml, spend_planned, write_session

KINDS = st.tuples(st.sampled_from([1, 2, 3]), st.sampled_from(["", "site/a", "site/b"]))
"""An ε and a part."""
WRITERS = st.sampled_from([0, 1])
INDICES = st.integers(0, 99)


def get_cost_kind(row):
    return int(row.note), row.terms.part or ""


class LedgerStateMachine(RuleBasedStateMachine):
    @initialize(accounting=st.sampled_from(["basic", "zcdp", "fixed-plan"]))
    def create(self, accounting):
        self.accounting, self.cap = accounting, 8
        self.unit = "rho" if accounting == "zcdp" else "epsilon"
        self.directory = tempfile.TemporaryDirectory()
        text = "# approved\n" + build_session_toml({self.unit: self.cap, "accounting": accounting})
        self.path = write_session(Path(self.directory.name), text)
        self.files = [SessionFile(self.path), SessionFile(self.path)]
        self.spent, self.planned, self.voided = Counter(), Counter(), Counter()
        self.frozen, self.cap_changes, self.ids, self.undo = None, 0, {}, None

    def teardown(self):
        if hasattr(self, "directory"):
            self.directory.cleanup()

    def build_keys(self, kind):
        cost = {"rho": Fraction(kind[0] ** 2, 2)} if self.unit == "rho" else {"epsilon": kind[0]}
        return {**cost, "part": kind[1], "note": str(kind[0])}

    def total(self, occurrences):
        def cost(epsilon):
            return Fraction(epsilon**2, 2) if self.accounting == "zcdp" else epsilon

        return max(
            sum(
                cost(epsilon) * n
                for (epsilon, part), n in occurrences.items()
                if part in ("", site)
            )
            for site in ("site/a", "site/b")
        )

    def compute_expected_cost(self, occurrences, frozen):
        return (
            self.total(frozen) + self.total(occurrences - frozen)
            if frozen
            else self.total(occurrences)
        )

    def attempt_spend(self, action, kind, from_plan=False, is_exempt=False):
        spent = self.spent + Counter([kind])
        planned = self.planned - Counter([kind] * from_plan)
        frozen = self.frozen or (spent + planned if self.accounting == "fixed-plan" else None)
        if self.compute_expected_cost(spent, frozen) > self.cap and not is_exempt:
            before = self.path.read_bytes()
            with pytest.raises(OverBudgetError):
                action()
            assert self.path.read_bytes() == before
            return False
        action()
        self.spent, self.planned, self.frozen = spent, planned, frozen
        self.undo = None if from_plan else self.undo
        return True

    def select_row(self, writer, status, index):
        rows = self.files[writer].read().get_releases_by_status(status)
        return rows[index % len(rows)]

    def edit(self, writer, edits, planned):
        self.undo = invert_edits(self.files[writer].read(), edits), self.planned
        self.files[writer].commit(lambda session: apply_plan_edits(session, edits))
        self.planned = planned

    @rule(writer=WRITERS, kind=KINDS, count=st.integers(1, 3))
    def plan(self, writer, kind, count):
        row = read_release(
            {"name": f"plan {kind}", "status": "planned", "count": count, **self.build_keys(kind)}
        )
        self.edit(writer, [RowEdit(None, row)], self.planned + Counter({kind: count}))

    @precondition(lambda self: self.planned)
    @rule(writer=WRITERS, index=INDICES)
    def drop(self, writer, index):
        row = self.select_row(writer, "planned", index)
        self.edit(
            writer, [RowEdit(row, None)], self.planned - Counter({get_cost_kind(row): row.count})
        )

    @precondition(lambda self: self.undo)
    @rule(writer=WRITERS)
    def undo_last_edit(self, writer):
        self.edit(writer, *self.undo)

    @precondition(lambda self: self.planned)
    @rule(writer=WRITERS, index=INDICES)
    def spend_planned(self, writer, index):
        row = self.select_row(writer, "planned", index)

        def operation(session):
            return spend_planned(session, row, replace(row, count=1), AuditInfo.now())

        self.attempt_spend(
            lambda: self.files[1 - writer].commit(operation), get_cost_kind(row), True
        )

    @rule(
        kind=KINDS,
        key=st.sampled_from("abcdefgh"),
        is_exempt=st.integers(0, 7).map(lambda n: n == 7),
    )
    def spend_from_pipeline(self, kind, key, is_exempt):
        def action():
            reason = "it went out" if is_exempt else None
            dptui.spend(
                self.path,
                f"job {kind}",
                id=key,
                retry=True,
                new_part=True,
                over_budget_reason=reason,
                **self.build_keys(kind),
            )

        if key not in self.ids:
            if self.attempt_spend(action, kind, is_exempt=is_exempt):
                self.ids[key] = kind
        elif self.ids[key] == kind:
            action()
        else:
            with pytest.raises(InputError, match="id: "):
                action()

    @rule(writer=WRITERS, kind=KINDS)
    def import_spend(self, writer, kind):
        name = f"imported {(self.spent + self.voided).total()}"
        rows = [read_release({"name": name, "status": "spent", **self.build_keys(kind)})]
        file = self.files[writer]
        self.attempt_spend(
            lambda: file.commit(
                lambda s: append_imported_rows(s, rows, AuditInfo.now(), new_part=True)
            ),
            kind,
        )

    @precondition(lambda self: self.spent)
    @rule(writer=WRITERS, index=INDICES)
    def void(self, writer, index):
        row = self.select_row(writer, "spent", index)
        self.files[writer].commit(
            lambda session: void_spent_release(session, row, "unsent", AuditInfo.now())
        )
        self.spent -= Counter([get_cost_kind(row)])
        self.voided += Counter([get_cost_kind(row)])
        self.ids[row.id] = None

    @rule(writer=WRITERS, cap=st.sampled_from([0, 8, 15]))
    def change_cap(self, writer, cap):
        def operation(session):
            budget = session.budget._replace(**{self.unit: Fraction(cap)})
            return set_budget(session, budget, "agreed", AuditInfo.now())

        self.files[writer].commit(operation)
        self.cap, self.cap_changes = cap, self.cap_changes + (cap != self.cap)

    @invariant()
    def check_file_matches_model(self):
        session = dptui.load(self.path)
        for status, occurrences in (
            ("spent", self.spent),
            ("planned", self.planned),
            ("void", self.voided),
        ):
            rows = session.get_releases_by_status(status)
            assert (
                Counter(get_cost_kind(row) for row in rows for _ in range(row.count)) == occurrences
            )
        balance = Balance(session)
        assert get_used_amount(
            balance, compute_committed_usage(session)
        ) == self.compute_expected_cost(self.spent, self.frozen)
        assert get_used_amount(balance, balance.projected) == self.compute_expected_cost(
            self.spent + self.planned, self.frozen
        )
        assert session.has_spend_history == bool(self.spent or self.voided)
        assert sum(change.key == self.unit for change in session.changes) == self.cap_changes
        assert self.path.read_text().count("# approved\n[budget]") == 1


TestLedger = LedgerStateMachine.TestCase
TestLedger.settings = settings(max_examples=20, stateful_step_count=18)
