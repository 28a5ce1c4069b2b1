"""The values of a budget's `accounting` key. Each selects an accountant and describes it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from fractions import Fraction
from typing import ClassVar

from dptui.accounting.accountants.additive import AdditiveAccountant, select_order
from dptui.accounting.accountants.base import Accountant
from dptui.accounting.charge import Charge, create_charge, list_entries
from dptui.accounting.measures import (
    ApproximateDpMeasure,
    GdpMeasure,
    PrivacyMeasure,
    RdpMeasure,
    ZcdpMeasure,
)
from dptui.accounting.trade_off import (
    ApproximateDpTradeOff,
    GdpTradeOff,
    MembershipRisk,
    ZcdpTradeOff,
    create_approximate_dp_risk,
    create_risk,
)
from dptui.accounting.unit_loss import QueryEntry
from dptui.accounting.usage import BudgetUsage
from dptui.losses.bounds import ZERO
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED, VOID, Release
from dptui.model.session import Session
from dptui.values.date_ranges import Calendar
from dptui.values.errors import InputError, Problem
from dptui.values.rounding import to_float_up
lazy from dptui.accounting.accountants.frozen_plan import iter_trade_off_functions
lazy from dptui.accounting.accountants.non_adaptive import PldAccountant
lazy from dptui.accounting.lifetime import (
    compute_additive_lifetime_usage,
    compute_min_lifetime_usage,
    compute_pld_lifetime_usage,
)
lazy from dptui.accounting.plan_slots import assign_plan_slots

_FULLY_ADAPTIVE = (
    "This holds under fully adaptive composition (each release may depend on earlier results) if "
    "the accountant and the budget were fixed first."
)
_DEFAULT_FAILURE_PROBABILITY = 1e-6
_LOW_ORDERS = tuple(map(Fraction, ("1.01", "1.1", "1.5", "2", "4")))
_RISK_DELTAS = [10 ** (-step / 2) for step in range(1, 13)]


class AccountingRule(ABC):
    name: ClassVar[str]
    """The value of the `accounting` key."""
    label: ClassVar[str]
    advice: ClassVar[str]
    """Help text on when to select it."""
    explanation: ClassVar[str]
    """Report text on its method and assumptions."""
    risk_source: ClassVar[str]
    """What its risk figures are derived from."""
    unit: ClassVar[str]
    """The additive quantity, which is the unit of subtotals."""
    native_symbol: ClassVar[str | None] = None
    """The symbol of the guarantee that it reports in addition to ε."""
    method: ClassVar[str | None] = None
    """The key of the equivalent method in `comparison.ACCOUNTING_METHODS`."""
    keys: ClassVar[tuple[str, ...]] = ()
    """The subset of the budget keys `rho`, `delta_reserve` and `order` that it uses."""
    measure: ClassVar[type[PrivacyMeasure] | None] = None
    """The measure that its accountant sums, or None if costs are not additive."""

    @property
    def requires_fixed_plan(self) -> bool:
        """Whether the plan must be fixed in advance. Only an additive measure gives a filter."""
        return self.measure is None

    @property
    def sums_epsilons(self) -> bool:
        return self.measure is not None and issubclass(self.measure, ApproximateDpMeasure)

    @property
    def credits_sampled_training(self) -> bool:
        return self.measure is None or self.measure.credits_sampled_training

    def validate_budget(self, budget: Budget) -> Iterator[Problem]:
        """Yield a problem for each key of `budget` that is invalid under this rule."""
        if budget.rho is not None and "rho" not in self.keys:
            yield Problem("accounting", "a budget in rho needs zcdp; or give the budget as epsilon")
        for key in ("delta_reserve", "order"):
            if getattr(budget, key) and key not in self.keys:
                yield Problem(key, f"{self.name} does not use {key}; remove it")
        if self.measure and not self.sums_epsilons and budget.rho is None and not budget.delta:
            yield Problem("delta", f"{self.name} needs a delta above zero to convert into ε")

    @abstractmethod
    def create_accountant(
        self, budget: Budget, dataset: Dataset, entries: Sequence[QueryEntry]
    ) -> Accountant:
        """Return an empty accountant in which `entries` will be composed."""

    @abstractmethod
    def compute_lifetime_usage(
        self,
        budget: Budget,
        dataset: Dataset,
        charges: Sequence[Charge],
        frozen_charges: Sequence[Charge],
    ) -> BudgetUsage | None:
        """Return the user-level usage over all periods of `budget`, or None if it is unbounded."""

    def has_closed_form(self, session: Session) -> bool:
        """Whether the usage of `session` needs no numerical integration or convolution."""
        return not self.credits_sampled_training or not (
            self.requires_fixed_plan
            or any(row.terms.mechanism.is_numerical for row in session.releases)
        )

    # Settings that the first spend locks

    def resolve_budget(self, session: Session) -> Budget:
        """Return the budget of `session`, with any key that the rule selects filled in."""
        return session.budget

    def lock_settings(self, session: Session, rows: Sequence[Release]) -> Session:
        """Return `session` with the settings that the first spend locks, for the plan `rows`."""
        return session

    def get_frozen_plan(self, session: Session) -> tuple[Release, ...]:
        if session.frozen:
            message = "is locked: the first spend froze a plan, so set it back to fixed-plan"
            raise InputError.for_key("accounting", message)
        return ()

    def assign_slots(
        self,
        charges: list[Charge],
        rows: Sequence[Release],
        plan: Sequence[Release],
        dataset: Dataset,
        calendar: Calendar | None,
    ) -> list[Charge]:
        """Return `charges`, with each one that a row of `plan` dominates assigned to its slot."""
        return charges

    # Risk

    def compute_risk(
        self, budget: Budget, usage: BudgetUsage, accountant: Accountant | None = None
    ) -> MembershipRisk:
        """Return the risk that `usage` implies. Its `accountant` may give a tighter bound."""
        return create_approximate_dp_risk(usage.epsilon or 0.0, usage.delta)

    def compute_risk_at_cap(self, budget: Budget) -> MembershipRisk:
        """Return the risk of any adaptively chosen releases that `budget` admits."""
        return create_approximate_dp_risk(budget.cap, budget.delta)


class AdditiveRule(AccountingRule):
    """A rule with additive costs, which is a filter for fully adaptive composition."""

    measure: ClassVar[type[PrivacyMeasure]]

    def create_accountant(
        self, budget: Budget, dataset: Dataset, entries: Sequence[QueryEntry]
    ) -> AdditiveAccountant:
        return AdditiveAccountant(self.measure(budget, dataset), entries)

    def compute_lifetime_usage(
        self,
        budget: Budget,
        dataset: Dataset,
        charges: Sequence[Charge],
        frozen_charges: Sequence[Charge],
    ) -> BudgetUsage | None:
        return compute_additive_lifetime_usage(
            self.create_accountant(budget, dataset, ()).measure, charges
        )

    def compute_risk_at_cap(self, budget: Budget) -> MembershipRisk:
        measure = self.create_accountant(budget, Dataset(), ()).measure
        return self.compute_risk(budget, measure.get_usage(measure.max_totals))


class BasicRule(AdditiveRule):
    name, label, unit, method = "basic", "basic composition", "ε", "basic"
    advice = "Sums ε and δ. Simple and always valid; best for up to about 20 releases."
    explanation = (
        "The ε of the releases are summed, and so are their δ. This holds under fully adaptive "
        "composition (each release may depend on earlier results) if the budget was fixed first."
    )
    risk_source = "the summed (ε, δ)"
    measure = ApproximateDpMeasure


class ZcdpRule(AdditiveRule):
    name, label, unit, native_symbol, method = "zcdp", "zCDP", "ρ", "ρ", "zcdp"
    advice = "Fits far more small releases, under fully adaptive composition. Needs a δ."
    explanation = (
        "Each release has a cost ρ in zero-concentrated differential privacy (zCDP), and the "
        f"costs are summed. {_FULLY_ADAPTIVE}"
    )
    risk_source = "ρ rather than from the converted ε"
    keys = ("rho", "delta_reserve")
    measure = ZcdpMeasure

    def compute_risk(
        self, budget: Budget, usage: BudgetUsage, accountant: Accountant | None = None
    ) -> MembershipRisk:
        release_delta = usage.delta - (budget.unreserved_delta if usage.rho else 0)
        if not usage.rho or release_delta >= 1:
            return create_approximate_dp_risk(0.0, release_delta)
        risk = create_risk(
            [ZcdpTradeOff(to_float_up(usage.rho), to_float_up(release_delta))], usage.delta
        )
        return (
            risk if usage.delta else risk._replace(failure_probability=_DEFAULT_FAILURE_PROBABILITY)
        )


class GdpRule(AdditiveRule):
    name, label, unit, native_symbol = "gdp", "Gaussian DP", "μ²", "μ"
    advice = "The tightest fully adaptive accountant, if all noise is Gaussian. Needs a δ."
    explanation = (
        "Each release has a cost μ in Gaussian differential privacy, and the squares of the "
        f"costs are summed. {_FULLY_ADAPTIVE}"
    )
    risk_source = "μ rather than from the converted ε"
    measure = GdpMeasure

    def compute_risk(
        self, budget: Budget, usage: BudgetUsage, accountant: Accountant | None = None
    ) -> MembershipRisk:
        if usage.delta > (budget.delta if usage.mu else 0):  # the releases add their own δ
            return super().compute_risk(budget, usage)
        return create_risk([GdpTradeOff(usage.mu)] if usage.mu else [], usage.delta)


class RdpRule(AdditiveRule):
    name, label, unit, method = "rdp", "Rényi DP", "Rényi divergence", "rdp"
    advice = (
        "For adaptively chosen training: batches are amplified by "
        "subsampling. The first spend locks the plan's optimal Rényi order. Needs a δ."
    )
    explanation = (
        "Each release has a Rényi divergence at one order, and the divergences are summed. This "
        "holds under fully adaptive composition (each release may depend on earlier results) if "
        "the order and the budget were fixed first."
    )
    risk_source = "the summed Rényi divergence"
    keys = ("delta_reserve", "order")
    measure = RdpMeasure

    def create_accountant(
        self, budget: Budget, dataset: Dataset, entries: Sequence[QueryEntry]
    ) -> AdditiveAccountant:
        if budget.order:
            return AdditiveAccountant(RdpMeasure(budget, dataset, budget.order))

        def select_measure(queries: Sequence[QueryEntry]) -> RdpMeasure:
            return RdpMeasure(budget, dataset, select_order(budget, dataset, queries))

        return AdditiveAccountant(select_measure(entries), select_measure=select_measure)

    def compute_lifetime_usage(
        self,
        budget: Budget,
        dataset: Dataset,
        charges: Sequence[Charge],
        frozen_charges: Sequence[Charge],
    ) -> BudgetUsage | None:
        """The per-period order is far too high for many periods, so also try lower orders."""
        period_measure = self.create_accountant(budget, dataset, list_entries(charges)).measure
        is_sampled = any(
            charge.terms.mechanism.is_numerical or charge.terms.sample for charge in charges
        )
        low_order_measures = [
            RdpMeasure(budget, dataset, order) for order in _LOW_ORDERS if is_sampled
        ]
        return compute_min_lifetime_usage(
            [period_measure, ZcdpMeasure(budget, dataset), *low_order_measures], charges
        )

    def resolve_budget(self, session: Session) -> Budget:
        """All periods share one order, and so do all the spends of a manually edited file."""
        must_lock = session.has_spend_history or (session.budget.per and session.releases)
        return self.lock_settings(session, session.releases).budget if must_lock else session.budget

    def lock_settings(self, session: Session, rows: Sequence[Release]) -> Session:
        budget, dataset = session.budget, session.dataset
        if budget.order:
            return session
        entries = list_entries(create_charge(row, dataset) for row in rows)
        return replace(
            session, budget=budget._replace(order=select_order(budget, dataset, entries))
        )

    def compute_risk(
        self, budget: Budget, usage: BudgetUsage, accountant: Accountant | None = None
    ) -> MembershipRisk:
        """A divergence at order α gives an ε at every δ′, which is lower by ln(δ′/δ)/(α − 1)."""
        risk, conversion_delta = super().compute_risk(budget, usage), budget.unreserved_delta
        if not (usage.order and usage.epsilon):
            return risk
        release_delta, curves = (
            to_float_up(max(usage.delta - conversion_delta, ZERO)),
            list(risk.curves),
        )
        for delta in _RISK_DELTAS:
            decrease = math.log(delta / to_float_up(conversion_delta)) / float(usage.order - 1)
            epsilon = max(to_float_up(usage.epsilon) - decrease + 1e-12 * abs(decrease), 0.0)
            curves.append(
                ApproximateDpTradeOff(epsilon, min((delta + release_delta) * (1 + 1e-12), 1.0))
            )
        return create_risk(curves, usage.delta)


class FixedPlanRule(AccountingRule):
    name, label, unit, method = "fixed-plan", "fixed plan", "ε", "tight"
    advice = (
        "PLD: the tightest, if the whole plan is known. The first spend freezes it: dropping a "
        "release refunds nothing, and additions are charged in full."
    )
    explanation = (
        "The whole plan is bounded by its privacy loss distribution (PLD). This holds only if "
        "every release's parameters were fixed before any result was seen. So the first spend "
        "freezes the plan: a dropped release refunds nothing, and an added one is charged in full."
    )
    risk_source = "the fixed plan's whole privacy profile"
    keys = ("delta_reserve",)

    def create_accountant(
        self, budget: Budget, dataset: Dataset, entries: Sequence[QueryEntry]
    ) -> Accountant:
        """Return the accountant for a plan that is not yet frozen."""
        return PldAccountant(budget, dataset)

    def compute_lifetime_usage(
        self,
        budget: Budget,
        dataset: Dataset,
        charges: Sequence[Charge],
        frozen_charges: Sequence[Charge],
    ) -> BudgetUsage | None:
        return compute_pld_lifetime_usage(budget, dataset, charges, frozen_charges)

    def lock_settings(self, session: Session, rows: Sequence[Release]) -> Session:
        return (
            session
            if session.frozen
            else session.with_frozen_plan(_build_frozen_plan(rows, session.budget))
        )

    def get_frozen_plan(self, session: Session) -> tuple[Release, ...]:
        """A manually edited file may have spends but no frozen plan; then use all its rows."""
        if session.frozen or not session.has_spend_history:
            return session.frozen
        rows, dataset = session.releases, session.dataset
        if any(row.status == VOID for row in rows):
            return tuple(row for row in rows if row.status != VOID or _has_loss(row, dataset))
        return rows

    def assign_slots(
        self,
        charges: list[Charge],
        rows: Sequence[Release],
        plan: Sequence[Release],
        dataset: Dataset,
        calendar: Calendar | None,
    ) -> list[Charge]:
        return assign_plan_slots(charges, rows, plan, dataset, calendar)

    def compute_risk(
        self, budget: Budget, usage: BudgetUsage, accountant: Accountant | None = None
    ) -> MembershipRisk:
        risk = super().compute_risk(budget, usage)
        if not (accountant and risk.curves):
            return risk
        return create_risk([*risk.curves, *iter_trade_off_functions(accountant)], usage.delta)


def _has_loss(row: Release, dataset: Dataset) -> bool:
    try:
        return bool(row.terms.get_loss(dataset.adjacency))
    except InputError:
        return False


def _build_frozen_plan(rows: Iterable[Release], budget: Budget) -> tuple[Release, ...]:
    """Return `rows` as a frozen plan, merging equal rows. Dates are kept only with `per`."""
    plan: dict[object, Release] = {}
    for index, row in enumerate(rows):
        frozen = Release(row.name, PLANNED, row.terms, row.count)
        if budget.per:
            date = row.date or (row.at.date() if row.at else None)
            frozen = replace(frozen, date=date, repeat=row.repeat, reads=row.reads)
        is_unmergeable = frozen.repeat or row.terms.disjoint
        key = index if is_unmergeable else (row.name, row.terms, frozen.date, frozen.reads)
        plan[key] = replace(frozen, count=row.count + plan[key].count) if key in plan else frozen
    return tuple(plan.values())


RULES: dict[str, AccountingRule] = {
    rule.name: rule for rule in (BasicRule(), ZcdpRule(), GdpRule(), RdpRule(), FixedPlanRule())
}


def get_rule(budget: Budget) -> AccountingRule:
    if budget.accounting not in RULES:
        raise InputError.for_key(
            "accounting", f'"{budget.accounting}" is not one of {", ".join(RULES)}'
        )
    return RULES[budget.accounting]
