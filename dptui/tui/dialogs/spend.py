"""Dialogs that record or void a spend."""

from collections.abc import Iterator, Mapping
from copy import replace
from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.accounting.balance import compute_committed_usage
from dptui.accounting.schedule import ScheduleStep
from dptui.mechanisms.privacy_parameters import build_privacy_parameters
from dptui.mechanisms.sensitivity import (
    CONTRIBUTION_BOUND_KEYS,
    find_sensitivity_problems,
    is_sensitivity_assumed,
)
from dptui.model.release import RELEASE_FIELDS, Release
from dptui.model.session import Session
from dptui.model.tags import parse_tags
from dptui.planning.rescaling import replace_noise_width
from dptui.presentation.blocks import Block, Note
from dptui.presentation.release import format_noise_summary, format_release_sensitivity
from dptui.presentation.spending import build_committed_total_note
from dptui.services.changes import NewPartError, create_audit_info
from dptui.services.spending import (
    PlannedSpendRequest,
    SpendReceipt,
    record_planned_spend,
    void_spend,
)
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.dialogs.names import (
    PARTITION_SIZE_KEYS,
    build_name_completers,
    confirm_new_partition,
)
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workspace import Workspace
from dptui.values.errors import OverBudgetError
from dptui.values.fields import Field, Fields, format_value, index_fields, parse_fields_or_raise
from dptui.values.formatting import format_rounded_up

_OVER_BUDGET_REASON_FIELD = RELEASE_FIELDS["over_budget_reason"]


class SpendDialog(SessionDialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", "record as spent", priority=True)
    ]

    PREVIEW_ROWS = 6

    def __init__(self, workspace: Workspace, row: Release) -> None:
        self._row, self._planned_row, self._query_index = row, row, 0
        self._was_refused = False
        values = {key: format_value(row.values().get(key)) for key in ("part", "tags", "reads")}
        values["count"] = format_value(1 if row.repeat else row.count)
        fields = index_fields(
            *_build_publication_fields(row), *_build_scope_fields(row, workspace.session)
        )
        super().__init__(workspace, f'Record "{row.name}" as spent', fields, values)

    def get_completers(self) -> Mapping[str, Completer]:
        return build_name_completers(self.workspace.session)

    def get_fields(self, values: Values) -> Fields:
        planned = self._row.terms.values()
        is_partition_changed = values.get("part", "") != planned.get("part", "")
        size_fields = (
            RELEASE_FIELDS[key]
            for key in PARTITION_SIZE_KEYS
            if is_partition_changed and key in planned
        )
        fields = [
            *self._fields.values(),
            *(field._replace(is_advanced=False, hint="") for field in size_fields),
        ]
        base_mechanism = self._row.mechanism.innermost
        is_noise_given = values.get(base_mechanism.noise_key) or any(
            find_sensitivity_problems(self._row.terms)
        )
        if is_noise_given and is_sensitivity_assumed(self._row.terms):
            noise_index = list(self._fields).index(base_mechanism.noise_key)
            fields.insert(noise_index + 1, RELEASE_FIELDS["sensitivity"])
        return index_fields(*fields, *[_OVER_BUDGET_REASON_FIELD] * self._was_refused)

    def _build_actual_release(self, values: Values) -> Release:
        row, parsed = self._row, parse_fields_or_raise(values, RELEASE_FIELDS)
        parameters = row.terms
        noise_level = parsed.get(parameters.mechanism.innermost.noise_key)
        if noise_level and noise_level != parameters.mechanism.noise_level:
            parameters = replace_noise_width(parameters, noise_level)
        overridden_keys = values.keys() & {"part", *PARTITION_SIZE_KEYS} | parsed.keys() & {
            "noise",
            *CONTRIBUTION_BOUND_KEYS,
        }
        parameter_values = {
            **parameters.values(),
            **{key: parsed.get(key) for key in overridden_keys},
        }
        if (
            parameter_values := {
                key: value for key, value in parameter_values.items() if value is not None
            }
        ) != parameters.values():
            parameters = build_privacy_parameters(
                parameter_values, self.workspace.session.dataset.records
            )
        return replace(
            row,
            terms=parameters,
            count=parsed.get("count", 1),
            date=parsed.get("date", row.date),
            tags=parse_tags([*row.tags, *parsed.get("tags", ())]),
            reads=parsed.get("reads") if "reads" in values else row.reads,
            note="; ".join(filter(None, (row.note, parsed.get("note")))) or None,
            over_budget_reason=parsed.get(_OVER_BUDGET_REASON_FIELD.key),
        )

    def _build_request(self, values: Values, new_part: bool) -> PlannedSpendRequest:
        actual, is_date_stated = self._build_actual_release(values), bool(values.get("date"))
        return PlannedSpendRequest(
            self._planned_row, self._query_index, actual, is_date_stated, new_part
        )

    def build_preview(self, values: Values) -> Iterator[Block]:
        request = self._build_request(values, new_part=True)  # `submit` confirms it
        actual, session = request.actual, self.workspace.session
        receipt = record_planned_spend(session, request, create_audit_info())
        updated_session = receipt.session
        date_text = f", due {actual.date}" if actual.date else ""
        noun = actual.mechanism.innermost.result_noun + "s" * (actual.count > 1)
        subject = f"{noun} {_format_query_range(receipt)}".strip().capitalize()
        yield Note(f"{subject}{date_text}: {format_noise_summary(actual)}.")
        if request.changes_partition:
            yield Note(
                "On another partition it is a separate release. The planned row stays.", "warning"
            )
        if sensitivity := format_release_sensitivity(actual.terms):
            yield Note(f"The noise is for a sensitivity of {sensitivity}.")
        yield build_committed_total_note(
            updated_session, compute_committed_usage(updated_session, receipt.releases[-1])
        )
        yield from (Note(notice, "warning") for notice in receipt.notices)
        if updated_session.frozen and not session.has_spend_history:
            yield Note("This first spend freezes the whole plan as it stands.", "warning")
        yield Note("A spend cannot be undone or edited, only voided with a reason.", "muted")

    async def submit(self, values: Values) -> str | None:
        actual = self._build_actual_release(values)
        try:
            receipt = await self._record_spend(values, new_part=False)
        except NewPartError as error:
            if not await confirm_new_partition(self.app, error):
                return None
            receipt = await self._record_spend(values, new_part=True)
        date_text = f" of {actual.date}" if actual.date else ""
        query_range = _format_query_range(receipt)
        range_text = query_range and f" ({query_range})"
        return " ".join(
            [f'Recorded "{actual.name}"{date_text} as spent{range_text}.', *receipt.notices]
        )

    async def _record_spend(self, values: Values, new_part: bool) -> SpendReceipt:
        receipts = []

        def operation(session: Session) -> Session:
            request = self._build_request(values, new_part)
            receipts.append(record_planned_spend(session, request, create_audit_info()))
            return receipts[-1].session

        try:
            await self.workspace.commit(operation)
        except OverBudgetError as error:
            self._was_refused = True
            raise OverBudgetError(
                f"{error}\nDo not publish it. If it is already published, give the reason above.",
                **error.figures,
            ) from None
        return receipts[-1]


def _format_query_range(receipt: SpendReceipt) -> str:
    """Return text like "2 of 4", by the row as it was planned. Empty for a single query."""
    first, planned_count = receipt.answer or (1, 1)
    if planned_count == 1:
        return ""
    count = receipt.releases[0].count
    last = f" to {first + count - 1:,}" * (count > 1)
    return f"{first:,}{last} of {planned_count:,}"


def _build_publication_fields(row: Release) -> Iterator[Field]:
    base_mechanism = row.mechanism.innermost
    if row.count > 1:
        help_text = f"How many of the {row.count:,} planned queries have been published."
        yield RELEASE_FIELDS["count"]._replace(label=f"How many of {row.count:,}", help=help_text)
    if base_mechanism.noise_distribution:
        help_text = "Only if the noise really used differs from the plan. The charge follows it."
        hint = f"as planned, {format_rounded_up(base_mechanism.noise_level, 6)}"
        yield base_mechanism.fields[base_mechanism.noise_key]._replace(help=help_text, hint=hint)
    elif "noise" in base_mechanism.fields:
        help_text = "The noise that was really used, for the record."
        hint = "as planned" * ("noise" in row.terms.values())
        yield base_mechanism.fields["noise"]._replace(help=help_text, hint=hint, is_advanced=False)
    if "participations" in base_mechanism.fields.keys() - row.terms.values():
        yield base_mechanism.fields["participations"]
    yield RELEASE_FIELDS["note"]._replace(label="Add to the note" if row.note else "Note")


def _build_scope_fields(row: Release, session: Session) -> Iterator[Field]:
    """Yield the partition, tag and data window fields that apply to `session` and `row`."""
    if row.terms.part or session.partitions:
        yield RELEASE_FIELDS["part"]._replace(is_advanced=False)
    if any(limit.tag for limit in session.limits):
        yield RELEASE_FIELDS["tags"]._replace(is_advanced=False)
    if session.budget.per:
        yield RELEASE_FIELDS["reads"]._replace(is_advanced=False)
    if session.budget.per and row.reads and row.reads.lookback:
        help_text = (
            "The date that the rolling window counts back from. Needed unless it is today's."
        )
        yield RELEASE_FIELDS["date"]._replace(help=help_text)


class StepSpendDialog(SpendDialog):
    def __init__(self, workspace: Workspace, step: ScheduleStep) -> None:
        super().__init__(workspace, replace(step.row, count=1, date=step.date))
        self._planned_row, self._query_index = step.row, step.occurrence if step.row.repeat else 0


class VoidDialog(SessionDialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "void it", priority=True)]

    def __init__(self, workspace: Workspace, row: Release) -> None:
        self._row = row
        super().__init__(
            workspace, f'Void "{row.name}"', index_fields(RELEASE_FIELDS["void_reason"]), {}
        )

    def build_preview(self, values: Values) -> Iterator[Block]:
        yield Note(
            "Void a spend only if nothing of it was ever published or used. The row stays in the "
            "ledger with your name and this reason.",
            "warning",
        )

    async def submit(self, values: Values) -> str:
        reason = values["void_reason"]
        await self.workspace.commit(
            lambda session: void_spend(session, self._row, reason, create_audit_info())
        )
        return f'Voided "{self._row.name}". Press y to plan it again.'
