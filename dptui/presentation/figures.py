"""The JSON fields of a `Balance`."""

from typing import Any

from dptui.accounting.balance import (
    Balance,
    compute_lifetime_usage,
    get_epsilon_budget,
    get_remaining_epsilon,
    subtract_rounded_down,
)
from dptui.accounting.breakdown import get_spent_in_period, restrict_to_allowance
from dptui.accounting.capacity import count_extra_releases, find_max_epsilon
from dptui.model.records import SpendEntry
from dptui.presentation.balance import format_privacy_unit
from dptui.services.status import (
    StatusView,
    compare_methods,
    get_group_balances,
    get_guaranteed_adjacency,
)
from dptui.values.rounding import to_json_down, to_json_up
lazy from dptui.ledger.descriptions import describe_pending


def get_status_figures(status: StatusView, compare: bool) -> dict[str, Any]:
    methods = {
        outcome.method.key: {
            "epsilon": to_json_up(outcome.epsilon),
            "delta": to_json_up(outcome.delta),
            "extra_releases": outcome.extra_releases,
            "assumes": outcome.method.assumption,
            "bounded_by": outcome.bounded_by,
        }
        for outcome in compare_methods(status.balance, compare)
    }
    groups = {
        tag: _get_total_figures(balance) for tag, balance in get_group_balances(status).items()
    }
    return get_balance_figures(status.balance) | {"groups": groups, "methods": methods}


def get_balance_figures(balance: Balance) -> dict[str, Any]:
    session, budget, user_level_usage = (
        balance.session,
        balance.scope.budget,
        compute_lifetime_usage(balance),
    )
    return {
        "accounting": budget.accounting,
        "order": to_json_up(balance.projected.order),
        "per": budget.per,
        "unit": format_privacy_unit(session),
        "adjacency": get_guaranteed_adjacency(session),
        **_get_total_figures(balance),
        "lost_spends": sum(isinstance(item.original.entry, SpendEntry) for item in session.lost),
        "pending": describe_pending(session) if session.pending else [],
        "journal_error": session.journal_error,
        "extra_releases": count_extra_releases(balance, session.latest_release),
        "largest_release_epsilon": to_json_down(find_max_epsilon(balance)),
        "lifetime": user_level_usage
        and {
            key: to_json_up(getattr(user_level_usage, key)) for key in ("epsilon", "delta", "rho")
        },
        "limits": {
            limit.name: _get_limit_figures(item)
            for limit, item in zip(session.limits, balance.limits, strict=True)
        },
    }


def _get_limit_figures(balance: Balance) -> dict[str, Any]:
    """Return the totals of a limit: if it resets, of its peak window and its `current` one."""
    if not balance.scope.allowance_calendar:
        return _get_total_figures(balance)
    current = restrict_to_allowance(balance, balance.as_of)
    return {
        **_get_total_figures(balance),
        "window": str(balance.projected.window),
        "current": {**_get_total_figures(current), "window": str(current.projected.window)},
    }


def _get_total_figures(balance: Balance) -> dict[str, Any]:
    budget, spent, projected = balance.scope.budget, balance.spent, balance.projected
    in_period = get_spent_in_period(balance, projected)
    return {
        "period": projected.period and str(projected.period),
        "epsilon_budget": to_json_down(get_epsilon_budget(balance.session.budget)),
        "delta_budget": to_json_down(budget.delta),
        "rho_budget": to_json_down(budget.rho),
        "epsilon_spent": to_json_up(spent.epsilon),
        "delta_spent": to_json_up(spent.delta),
        "rho_spent": to_json_up(spent.rho),
        "epsilon_projected": to_json_up(projected.epsilon),
        "delta_projected": to_json_up(projected.delta),
        "rho_projected": to_json_up(projected.rho),
        "epsilon_remaining": to_json_down(get_remaining_epsilon(balance)),
        "rho_remaining": to_json_down(subtract_rounded_down(budget.rho, projected.rho)),
        "share_spent": to_json_up(spent.share),
        "share_planned": to_json_up(subtract_rounded_down(projected.share, in_period.share)),
        "share_used": to_json_up(projected.share),
        "fits": balance.fits,
    }
