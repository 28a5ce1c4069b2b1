"""The prompt that selects a fix for a plan that exceeds its budget or a limit."""

from functools import partial

from textual.widget import Widget

from dptui.planning.fixes import OverspendFix
from dptui.presentation.balance import build_violation_note
from dptui.presentation.fixes import format_overspend_fix
from dptui.tui.dialogs.choice import ChoiceDialog
from dptui.tui.panes.pane import run_and_notify
from dptui.tui.workers import run_in_thread
from dptui.tui.workspace import Workspace
from dptui.values.errors import InputError


async def prompt_for_fix(widget: Widget, workspace: Workspace) -> str:
    snapshot = workspace.snapshot

    async def apply_fix(fix: OverspendFix) -> str:
        await workspace.edit_plan("the fix", fix.get_validated_edits)
        return "Fixed. Press u to undo."

    def apply_choice(index: int | None) -> None:
        if index is not None:
            run_and_notify(widget, partial(apply_fix, snapshot.fixes[index]))

    if await run_in_thread(lambda: snapshot.balance.fits):
        return "The plan fits, so there is nothing to fix."
    if not (fixes := await run_in_thread(lambda: snapshot.fixes)):
        raise InputError.for_key("", "No change to the plan brings it within the budget.")
    violation = await run_in_thread(partial(build_violation_note, snapshot.balance))
    options = [format_overspend_fix(fix) for fix in fixes]
    await widget.app.push_screen(ChoiceDialog("Fix the plan", [violation], options), apply_choice)
    return ""
