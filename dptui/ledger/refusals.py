"""The errors and messages for a request that exceeds the budget or a limit."""

from collections.abc import Sequence

from dptui.accounting.balance import subtract_rounded_down
from dptui.accounting.rules import get_rule
from dptui.accounting.usage import BudgetUsage
from dptui.model.budget import Budget
from dptui.values.errors import OverBudgetError
from dptui.values.formatting import format_guarantee, format_nearest, format_rounded_up
from dptui.values.rounding import to_json_up

_MAX_LISTED_NAMES = 3


def format_usage_guarantee(usage: BudgetUsage, digits: int = 4) -> str:
    """Format the ε and δ of `usage`, after its ρ or μ if it has one."""
    return format_guarantee(usage.epsilon, usage.delta, usage.rho, usage.mu, digits)


def format_usage_scope(usage: BudgetUsage) -> str:
    """Format the limit, window and period of `usage` as a sentence suffix, which may be empty."""
    limit = f' in the limit "{usage.limit.name}"' if usage.limit else ""
    window = f" for {usage.window}" if usage.window else ""
    return limit + window + (f" on the data of {usage.period}" if usage.period else "")


def format_overrun(budget: Budget, usage: BudgetUsage) -> str:
    """Format the amount by which `usage` exceeds the budget or its limit, and in which period."""
    scope_budget = usage.limit.derive_budget(budget) if usage.limit else budget
    return _describe_excess(scope_budget, usage) + format_usage_scope(usage)


def _describe_excess(budget: Budget, usage: BudgetUsage) -> str:
    if usage.exceeds == "delta_reserve":
        if "delta_reserve" not in get_rule(budget).keys:
            return f"{budget.accounting} does not support a release's own delta"
        reserve = format_nearest(budget.delta_reserve)
        return f"releases need more δ of their own than the {reserve} set aside as delta_reserve"
    if usage.exceeds == "delta":
        if usage.delta <= budget.delta:
            return f"no ε covers these releases at δ {format_nearest(budget.delta)}"
        return f"δ is over by {format_rounded_up(usage.delta - budget.delta)}"
    unit, cap, used = ("ε", budget.epsilon, usage.epsilon)
    if usage.exceeds == "rho":
        unit, cap, used = ("ρ", budget.rho, usage.rho)
    return f"{unit} is over by {format_rounded_up(-(subtract_rounded_down(cap, used) or 0))}"


def format_quoted_names(names: Sequence[str]) -> str:
    """Quote and join the first `_MAX_LISTED_NAMES` of `names`, and count the rest."""
    quoted = [f'"{name}"' for name in names[:_MAX_LISTED_NAMES]]
    if len(names) > _MAX_LISTED_NAMES:
        quoted.append(f"{len(names) - _MAX_LISTED_NAMES:,} more")
    return " and ".join(filter(None, (", ".join(quoted[:-1]), quoted[-1])))


def build_spend_rejection(
    budget: Budget, usage: BudgetUsage, freezes_plan: bool = False, reserved: Sequence[str] = ()
) -> OverBudgetError:
    cause = "the first spend freezes the whole plan, at" if freezes_plan else "spending would reach"
    if reserved:
        cause = f"that budget is reserved for {format_quoted_names(reserved)}, with which {cause}"
    message = f"Refused: {cause} {format_usage_guarantee(usage)}; {format_overrun(budget, usage)}."
    return build_over_budget_error(message, budget, usage, reserved)


def build_over_budget_error(
    message: str,
    budget: Budget,
    usage: BudgetUsage,
    reserved: Sequence[str] = (),
    *,
    exceeds: str = "",
) -> OverBudgetError:
    """Return an error with the documented `figures`. Every OverBudgetError is built here.

    Args:
        message: The text of the error.
        budget: The budget that refuses the request.
        usage: The usage with the request or, if that has no definite size, without it.
        reserved: The reserved releases that `usage` includes.
        exceeds: The exhausted budget key if `usage` still fits. By default, the cap's own key.
    """
    cap = usage.limit.derive_budget(budget) if usage.limit else budget
    return OverBudgetError(
        message,
        exceeds=usage.exceeds or exceeds or ("epsilon" if cap.rho is None else "rho"),
        epsilon_reached=to_json_up(usage.epsilon),
        delta_reached=to_json_up(usage.delta),
        limit=usage.limit and usage.limit.name,
        period=usage.period and str(usage.period),
        window=usage.window and str(usage.window),
        reserved=list(reserved),
    )
