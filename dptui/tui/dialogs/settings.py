"""The dialog that edits the name, budget and dataset of the open session."""

from collections.abc import Iterator

from dptui.accounting.balance import Balance
from dptui.accounting.rules import RULES
from dptui.accounting.settings import SETTINGS_FIELDS, parse_settings
from dptui.mechanisms.adjacency import REPLACE
from dptui.model.session import CHANGE_FIELDS, Session
from dptui.presentation.blocks import Block, Note
from dptui.presentation.large_delta import build_large_delta_warning
from dptui.services.changes import create_audit_info
from dptui.services.settings import apply_settings, get_locked_settings, get_settings
from dptui.tui.dialogs.form_dialog import SessionDialog, describe_plan_projection
from dptui.tui.widgets.form import Values
from dptui.tui.workers import run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.fields import Field, Fields, format_value

_ADVANCED_KEYS = ("audience", "delta_reserve")


def build_settings_fields(values: Values, has_allowance: bool = False) -> dict[str, Field]:
    """Return the settings fields, omitting empty ones that do not apply to `values`."""
    accountant_keys = {key for rule in RULES.values() for key in rule.keys}
    inapplicable_keys = accountant_keys - {*RULES[values["accounting"]].keys}
    inapplicable_keys |= set() if values.get("per") else {"starts"}
    inapplicable_keys |= set() if values.get("per") or has_allowance else {"timezone"}
    return {
        key: field._replace(is_advanced=field.is_advanced or key in _ADVANCED_KEYS)
        for key, field in SETTINGS_FIELDS.items()
        if key not in inapplicable_keys or values.get(key)
    }


def parse_settings_form(values: Values) -> Session:
    return parse_settings({key: text for key, text in values.items() if key in SETTINGS_FIELDS})


def build_budget_delta_warnings(session: Session) -> list[Note]:
    return build_large_delta_warning(session.budget.delta, session.dataset.records)


class AuditedChangeDialog(SessionDialog[str]):
    """A session change that requires a reason if it adds a record to the change history."""

    _requires_reason = False
    success_message: str

    def apply_change(self, session: Session, values: Values, reason: str) -> Session:
        raise NotImplementedError

    def describe_effects(self, before: Session, after: Balance) -> Iterator[Block]:
        raise NotImplementedError

    def add_reason_field(self, fields: Fields) -> Fields:
        return {**fields, "reason": CHANGE_FIELDS["reason"]} if self._requires_reason else fields

    def _simulate_change(self, values: Values) -> Session:
        before = self.workspace.session
        after = self.apply_change(before, values, "to be given")
        self._requires_reason |= len(after.changes) > len(before.changes)
        return after

    def build_preview(self, values: Values) -> Iterator[Block]:
        after = Balance(self._simulate_change(values))
        yield describe_plan_projection(after)
        yield from self.describe_effects(self.workspace.session, after)

    async def submit(self, values: Values) -> str:
        await run_in_thread(lambda: self._simulate_change(values))  # submit can precede the preview
        await self.workspace.commit(
            lambda session: self.apply_change(session, values, values.get("reason", ""))
        )
        return self.success_message


class SettingsDialog(AuditedChangeDialog):
    success_message = "Saved the budget and the dataset."

    def __init__(self, workspace: Workspace) -> None:
        session = workspace.session
        self._initial_values = _format_settings(session)
        self._locked_keys = get_locked_settings(session)
        super().__init__(workspace, "Budget and dataset", {}, self._initial_values)

    def get_fields(self, values: Values) -> Fields:
        has_allowance = any(limit.resets for limit in self.workspace.session.limits)
        fields = build_settings_fields(values, has_allowance).items()
        return self.add_reason_field(
            {key: field for key, field in fields if key not in self._locked_keys}
        )

    def apply_change(self, session: Session, values: Values, reason: str) -> Session:
        """Apply only the edited keys, which preserves concurrent changes to other keys."""
        initial = self._initial_values
        edited = {key: text for key, text in values.items() if text != initial.get(key, "")}
        edited |= {key: "" for key in initial if key not in values and key not in self._locked_keys}
        requested = parse_settings_form(_format_settings(session) | edited)
        return apply_settings(session, requested, reason, create_audit_info())

    def build_persistent_notes(self, values: Values) -> list[Block]:
        initial = self._initial_values
        if not self._locked_keys:
            return []
        locked_values = (
            f"{field.label.removeprefix('Total ')} {initial[key]}"
            for key, field in SETTINGS_FIELDS.items()
            if key in self._locked_keys and initial.get(key)
        )
        return [Note(f"Locked since the first spend: {', '.join(locked_values)}.", "muted")]

    def describe_effects(self, before: Session, after: Balance) -> Iterator[Block]:
        yield from build_budget_delta_warnings(after.session)
        if (
            before.releases
            and before.dataset.adjacency != after.session.dataset.adjacency == REPLACE
        ):
            yield Note(
                "Replacing a record can double a sensitivity, and so a cost. Rows keep the ε and "
                "sensitivity that they state: check each one.",
                "warning",
            )


def _format_settings(session: Session) -> dict[str, str]:
    values = get_settings(session)
    if not session.budget.delta_reserve:
        del values["delta_reserve"]
    return {key: format_value(value) for key, value in values.items()}
