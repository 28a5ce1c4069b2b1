"""Dialogs that add or edit a planned release, or one step of it."""

from collections.abc import Iterator, Mapping
from copy import replace

from dptui.accounting.balance import Balance
from dptui.accounting.capacity import get_usage_with_release
from dptui.accounting.schedule import ScheduleStep
from dptui.mechanisms.laplace import LaplaceMechanism
from dptui.mechanisms.privacy_parameters import get_mechanism_fields
from dptui.mechanisms.sensitivity import find_sensitivity_problems
from dptui.model.release import (
    AUDIT_FIELDS,
    PLAN_FIELDS,
    PLANNED,
    RELEASE_FIELDS,
    Release,
    check_repeat_has_count,
    read_release,
)
from dptui.model.session import Session
from dptui.presentation.balance import build_usage_note
from dptui.presentation.blocks import Block, Note
from dptui.presentation.release import (
    format_noise_summary,
    format_query_summary,
    format_zero_out_note,
)
from dptui.services.changes import NewPartError
from dptui.services.plan import (
    PlanEditList,
    apply_edits,
    build_replacement,
    build_step_replacement,
    check_release_partitions,
    get_step_release,
    list_partition_notices,
)
from dptui.tui.dialogs.choice import ChoiceDialog
from dptui.tui.dialogs.form_dialog import SessionDialog
from dptui.tui.dialogs.names import (
    PARTITION_SIZE_KEYS,
    build_name_completers,
    confirm_new_partition,
)
from dptui.tui.snapshot import Snapshot
from dptui.tui.widgets.form import Values
from dptui.tui.widgets.text_editor import Completer
from dptui.tui.workspace import Workspace
from dptui.values.errors import ConflictError
from dptui.values.fields import Fields, format_value, index_fields

_PRIVACY_KEYS, _NOISE_KEYS = ("epsilon", "rho"), ("scale", "sigma")
_EPSILON_ALTERNATIVE_KEYS = (*_NOISE_KEYS, "rho", "mu")
_KEY_DEPENDENCIES = (
    (_PRIVACY_KEYS, _NOISE_KEYS),
    (_NOISE_KEYS, _PRIVACY_KEYS),
    ((*_PRIVACY_KEYS, "mu", "delta"), ("noise",)),
)
_ALWAYS_VISIBLE_KEYS = ("count", "date", "repeat", "note")


def _build_plan_fields(session: Session) -> Fields:
    """Return the plan fields. `part`, `tags` and `reads` are advanced unless they are in use."""
    in_use = {
        "part": session.partitions or any(row.terms.part for row in session.releases),
        "tags": any(limit.tag for limit in session.limits)
        or any(row.tags for row in session.releases),
        "reads": session.budget.per,
    }
    fields = {**PLAN_FIELDS, "part": RELEASE_FIELDS["part"]}
    order = dict.fromkeys(("count", "date", "repeat", *in_use, "note", *fields))
    return {
        key: fields[key]._replace(
            is_advanced=key not in _ALWAYS_VISIBLE_KEYS and not in_use.get(key)
        )
        for key in order
    }


class ReleaseDialog(SessionDialog[Release]):
    _is_whole_row = True

    def __init__(self, workspace: Workspace, row: Release | None = None, heading: str = "") -> None:
        self._row = row
        values = {"mechanism": LaplaceMechanism.name}
        if row:
            values = {key: format_value(value) for key, value in row.values().items()}
            values["mechanism"] = row.mechanism.name
        self._initial_values, self._cleared_keys = values, set[str]()
        self._cached_balance: tuple[Snapshot, Balance] | None = None
        heading = heading or (f'Edit "{row.name}"' if row else "Plan a release")
        super().__init__(workspace, heading, _build_plan_fields(workspace.session), values)

    def get_completers(self) -> Mapping[str, Completer]:
        return build_name_completers(self.workspace.session)

    def get_fields(self, values: Values) -> Fields:
        """Order the fields: basic mechanism fields, plan fields, advanced mechanism fields."""
        mechanism_fields = [
            field._replace(hint=field.hint or "instead of ε" * (key in _EPSILON_ALTERNATIVE_KEYS))
            for key, field in get_mechanism_fields(values["mechanism"]).items()
            if key not in self._fields
        ]
        return index_fields(
            RELEASE_FIELDS["name"],
            RELEASE_FIELDS["mechanism"],
            *(field for field in mechanism_fields if not field.is_advanced),
            *self._fields.values(),
            *(field for field in mechanism_fields if field.is_advanced),
        )

    def update_preview(self) -> None:
        if stale := self._find_stale_keys(self.form.values):
            self._cleared_keys |= stale
            self.form.set_values(dict.fromkeys(stale, ""))
        else:
            super().update_preview()

    def _find_stale_keys(self, values: Values) -> set[str]:
        """Return the unedited keys that an edit of another key has invalidated.

        A row may specify both privacy parameters and noise, so editing one clears the other.
        Likewise, changing the partition clears the partition size.
        """
        initial, stale = self._initial_values, set[str]()
        for source_keys, dependent_keys in _KEY_DEPENDENCIES:
            if any(
                initial.get(key) and values[key] not in ("", initial[key]) for key in source_keys
            ):
                stale.update(dependent_keys)
        if values.get("part", "") != initial.get("part", ""):
            stale.update(PARTITION_SIZE_KEYS)
        return {
            key
            for key in stale - self._cleared_keys
            if key in initial and values[key] == initial[key]
        }

    def _parse_release(self, values: Values) -> Release:
        audit_values = {
            key: text for key, text in self._initial_values.items() if key in AUDIT_FIELDS
        }
        release_values = {**audit_values, **values, "status": PLANNED}
        check_repeat_has_count({key for key, text in values.items() if text.strip()})
        return read_release(release_values, self.workspace.session.dataset.records)

    def _build_edits(self, session: Session, new: Release | None) -> PlanEditList:
        return build_replacement(self._row, new)

    def _get_balance_without_row(self) -> Balance:
        """Return the balance without the edited row.

        It is cached per snapshot, so that the cost of a keystroke is independent of ledger size.
        """
        snapshot = self.workspace.snapshot
        if self._row is None:
            return snapshot.balance
        if self._cached_balance is None or self._cached_balance[0] is not snapshot:
            session = snapshot.balance.session
            without_row, _ = apply_edits(session, self._build_edits(session, None))
            self._cached_balance = snapshot, Balance(without_row)
        return self._cached_balance[1]

    def build_preview(self, values: Values) -> Iterator[Block]:
        row = self._parse_release({**values, "name": values["name"] or "unnamed"})
        balance, session = self._get_balance_without_row(), self.workspace.session
        projection = build_usage_note(balance, get_usage_with_release(balance, row))
        yield (
            projection._replace(text=f"With the plan: {projection.text}")
            if projection.tone == "good"
            else projection
        )
        yield from (Note(notice, "warning") for notice in list_partition_notices(session, row))
        problems = row.terms.validate_new_spend(session.dataset)
        for problem in (*problems, *find_sensitivity_problems(row.terms)):
            yield Note(f"It could not be spent: {problem}.", "warning")
        noise_text = format_noise_summary(row)
        yield Note(noise_text[0].upper() + noise_text[1:])
        if zero_out_hint := format_zero_out_note(row.terms, session):
            yield Note(zero_out_hint, "muted")
        if any(map(values.get, _PRIVACY_KEYS)) and any(map(values.get, _NOISE_KEYS)):
            yield Note("Both privacy and noise are given, so the costlier is charged.", "muted")
        if self._row and balance.session.frozen and row.terms != self._row.terms:
            yield Note(
                "The plan is frozen: the old privacy parameters stay charged, as well as these.",
                "warning",
            )

    async def submit(self, values: Values) -> Release | None:
        new = self._parse_release(values)
        try:
            check_release_partitions(self.workspace.session, [new])
        except NewPartError as error:
            if not await confirm_new_partition(self.app, error):
                self.form.focus_field("part")
                return None
        try:
            await self._save_release(new)
        except ConflictError:
            return await self._resolve_conflict(new)
        return new

    async def _save_release(self, new: Release) -> None:
        label = f'{"editing" if self._row else "adding"} "{new.name}"'
        await self.workspace.edit_plan(label, lambda session: self._build_edits(session, new))

    async def _resolve_conflict(self, local_row: Release) -> Release | None:
        assert self._row is not None
        plan = self.workspace.session.get_releases_by_status(PLANNED)
        same_name_rows = [row for row in plan if row.name == self._row.name]
        stored_row = same_name_rows[0] if len(same_name_rows) == 1 and self._is_whole_row else None
        change_text = "It has been spent, renamed or removed."
        if stored_row:
            change_text = f"It is now {format_query_summary(stored_row)}."
        options = ["Keep theirs, and add mine as a new row", "Keep theirs, and drop my edit"]
        dialog = ChoiceDialog(
            "Changed meanwhile",
            [Note(f'Someone changed "{self._row.name}" while you were editing it. {change_text}')],
            [*options, "Replace theirs with mine"] if stored_row else options,
        )
        choice = await self.app.push_screen_wait(dialog)
        if choice is None:
            return None
        if choice == 1:
            return stored_row or local_row
        old, new = (stored_row, local_row) if choice == 2 else (None, replace(local_row, id=None))
        await self.workspace.edit_plan(
            f'editing "{local_row.name}"', lambda _: build_replacement(old, new)
        )
        return local_row


class StepDialog(ReleaseDialog):
    """Splits the step into a separate row. The other steps of its row are unchanged."""

    def __init__(self, workspace: Workspace, step: ScheduleStep) -> None:
        self._step = step
        self._is_whole_row = step.row.count == 1
        super().__init__(workspace, get_step_release(step), "Adjust this step")

    def _build_edits(self, session: Session, new: Release | None) -> PlanEditList:
        return build_step_replacement(session, self._step, new)
