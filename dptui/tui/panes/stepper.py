"""The stepper pane, which navigates the plan one step at a time. Navigation is read-only."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from dptui.accounting.schedule import ScheduleStep, get_schedule
from dptui.presentation.balance import build_violation_note
from dptui.presentation.blocks import Block, Chart, Heading, Note
from dptui.presentation.steps import build_nearby_steps_table, build_step_blocks, format_step_title
from dptui.services.plan import build_step_replacement, get_step_release
from dptui.tui.dialogs.release import StepDialog
from dptui.tui.dialogs.spend import StepSpendDialog
from dptui.tui.panes.ledger_views import build_fix_suggestions
from dptui.tui.panes.pane import Pane, build_pane_tabs, run_and_notify
from dptui.tui.snapshot import Snapshot
from dptui.tui.widgets.block_view import COMPUTING_NOTE, BlockView, build_error_notes
from dptui.tui.widgets.panel import Panel
from dptui.tui.widgets.step_track import StepTrack
from dptui.tui.workers import LatestResultWorker, run_in_thread
from dptui.tui.workspace import Workspace

_EMPTY_PLAN_BLOCKS: list[Block] = [
    Heading("No planned release is left"),
    Note("Press escape for the ledger, then a to plan another."),
]


class StepperPane(Pane):
    _WIDE_LAYOUT_MIN_WIDTH = 120
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "right,n,space",
            "move(1)",
            "step",
            key_display="←→",
            priority=True,
            tooltip="Go to the next step",
        ),
        Binding("left,p", "move(-1)", "back", False, priority=True, tooltip="Go back a step"),
        Binding("x", "spend", "spend", tooltip="Record this step as spent"),
        Binding("e", "adjust", "adjust", tooltip="Adjust this step alone"),
        Binding("d", "skip", "skip", tooltip="Skip this step, dropping it from the plan"),
        Binding("j", "jump", "to overspend", tooltip="Jump to the first step that does not fit"),
        Binding("f,m", "screen.fix", "fix", False),
        Binding("escape", "screen.show('ledger')", "ledger", tooltip="Stop stepping"),
        Binding(
            "home", "move(-1e30)", "first", False, priority=True, tooltip="Go to the first step"
        ),
        Binding("end", "move(1e30)", "last", False, priority=True, tooltip="Go to the last step"),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, "stepper")
        self.step_index = 0
        self._overspend_index: int | None = None
        self._track = StepTrack(self.go_to_step)
        self.details_view = BlockView(id="step")
        self._chart_view = BlockView(id="step-chart", can_focus=False)
        self._details_worker = LatestResultWorker(
            self, lambda error: self.details_view.show(build_error_notes(error))
        )

    def compose(self) -> ComposeResult:
        steps_panel = Panel(self._track, self.details_view, id="steps")
        steps_panel.show_tabs(build_pane_tabs("ledger"))
        steps_panel.show_subtitle("stepping")
        yield steps_panel
        yield Panel(self._chart_view, title="Chart", id="step-outlook")

    def focus_content(self) -> None:
        self.screen.set_focus(self.details_view)

    @property
    def _step(self) -> ScheduleStep | None:
        schedule = get_schedule(self.workspace.snapshot.balance)
        return schedule.get_step(self.step_index) if schedule.length else None

    def show_session(self) -> None:
        self._overspend_index = None
        self.go_to_step(self.step_index)
        self.refresh_bindings()

    def action_move(self, offset: float) -> None:
        self.go_to_step(self.step_index + int(offset))

    def go_to_step(self, index: int) -> None:
        snapshot = self.workspace.snapshot
        schedule = get_schedule(snapshot.balance)
        index = max(min(index, schedule.length - 1), 0)
        self.step_index = index
        step = self._step
        self.post_message(self.ReleaseHighlighted(get_step_release(step) if step else None))
        self._show_track()

        def show_details(blocks: list[Block]) -> None:
            self.details_view.show(blocks)
            if snapshot.first_overspend != self._overspend_index:
                self._overspend_index = snapshot.first_overspend
                self._show_track()
                self.refresh_bindings()
            self._chart_view.show_async(lambda: [_build_step_chart(snapshot, index)])

        def show_pending() -> None:
            self.details_view.show([COMPUTING_NOTE])
            self._chart_view.show([])

        self._details_worker.submit(
            partial(self._build_step_details, snapshot, index), show_details, show_pending
        )

    def _show_track(self) -> None:
        schedule = get_schedule(self.workspace.snapshot.balance)
        title = format_step_title(schedule, self.step_index) if schedule.length else ""
        self._track.show(title, self.step_index, schedule.length, self._overspend_index)

    def _build_step_details(self, snapshot: Snapshot, index: int) -> list[Block]:
        schedule, overspend_index = get_schedule(snapshot.balance), snapshot.first_overspend
        if not schedule.length:
            return _EMPTY_PLAN_BLOCKS
        projection = list(self._build_projection_notes(snapshot, index))
        adjacent_steps = (
            [build_nearby_steps_table(schedule, index, overspend_index)] if self.is_tall else []
        )
        return [*build_step_blocks(snapshot.balance, schedule, index), *projection, *adjacent_steps]

    def _build_projection_notes(self, snapshot: Snapshot, index: int) -> Iterator[Note]:
        overspend_index, balance = snapshot.first_overspend, snapshot.balance
        if overspend_index is None:
            yield from snapshot.forecast_notes if balance.fits else [build_violation_note(balance)]
        elif index < overspend_index:
            due_date = get_schedule(snapshot.balance).get_due_date(overspend_index)
            date_text = f", on {due_date}" if due_date else ""
            scope = "a limit" if balance.projected.fits else "the budget"
            warning = f"Step {overspend_index + 1:,} exceeds {scope}{date_text}."
            yield Note(f"{warning} Press j to go there, or f to fix it.", "warning")
        else:
            yield from build_fix_suggestions(snapshot)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "jump":
            snapshot = self.workspace.snapshot
            return self._overspend_index is not None or (
                snapshot.is_fast and not snapshot.balance.fits
            )
        return action not in ("move", "spend", "adjust", "skip") or self._step is not None

    def action_jump(self) -> None:
        snapshot = self.workspace.snapshot

        async def jump_to_overspend() -> str:
            self.go_to_step(await run_in_thread(lambda: snapshot.first_overspend or 0))
            return ""

        run_and_notify(self, jump_to_overspend)

    def action_spend(self) -> None:
        if step := self._step:
            self.app.push_screen(StepSpendDialog(self.workspace, step), self.show_notice)

    def action_adjust(self) -> None:
        if step := self._step:
            self.app.push_screen(StepDialog(self.workspace, step))

    def action_skip(self) -> None:
        step = self._step

        async def skip_step() -> str:
            assert step is not None
            label = f'skipping a step of "{step.row.name}"'
            await self.workspace.edit_plan(
                label, lambda session: build_step_replacement(session, step, None)
            )
            date_text = f", due {step.date}" if step.date else ""
            return self.format_removal_notice(f'Skipped "{step.row.name}"{date_text}.')

        run_and_notify(self, skip_step)


def _build_step_chart(snapshot: Snapshot, index: int) -> Chart:
    schedule = get_schedule(snapshot.balance)
    if not schedule.length:
        return snapshot.get_timeline(None).build_chart()
    timeline = snapshot.get_timeline(schedule.get_usages_around(index)[1].period)
    return timeline.build_chart(timeline.get_point_after(index + 1))
