"""The approval status of a plan, and the changes since its approval."""

from dptui.mechanisms.adjacency import ADD_REMOVE
from dptui.model.session import Session
from dptui.planning.approval import ApprovalStatus, SettingChange, get_approval_status
from dptui.presentation.blocks import Block, KeyValueList, Note
from dptui.presentation.plan_changes import build_plan_changes_table
from dptui.values.formatting import format_attribution, format_user, pluralize

_MAX_ROWS = 200


def build_approval_badge(session: Session) -> Note | None:
    """Return a short status for a header, or None if no approval is recorded."""
    if not (approval_status := get_approval_status(session)):
        return None
    return (
        Note("changed since approval", "warning")
        if approval_status.has_changed
        else Note("approved", "good")
    )


def build_approval_note(approval_status: ApprovalStatus | None) -> Note:
    if approval_status is None:
        return Note("No approval of this plan is recorded.", "muted")
    approval = approval_status.approval
    message = (
        f"Approved {format_attribution(format_user(approval.by, approval.account), approval.at)}"
    )
    message += f" ({approval.note})" if approval.note else ""
    if not approval_status.has_changed:
        return Note(f"{message}. The budget and the plan have not changed since.", "good")
    change_counts = (
        (len(approval_status.settings), "setting"),
        (len(approval_status.releases), "release"),
    )
    changed = " and ".join(
        pluralize(*change_count) for change_count in change_counts if change_count[0]
    )
    return Note(f"{message}. Changed since then: {changed}.", "warning")


def build_approval_blocks(session: Session, max_rows: int = _MAX_ROWS) -> list[Block]:
    blocks: list[Block] = [build_approval_note(approval_status := get_approval_status(session))]
    if approval_status and approval_status.settings:
        # A record count that was private under the approved adjacency stays private.
        was_private = ("adjacency", ADD_REMOVE) in approval_status.approval.settings
        is_size_private = session.dataset.is_size_private or was_private
        blocks.append(
            KeyValueList(
                [
                    _format_setting_change(change, is_size_private)
                    for change in approval_status.settings[:max_rows]
                ]
            )
        )
    if approval_status and approval_status.releases:
        blocks += build_plan_changes_table(approval_status.releases, session, max_rows)
    return blocks


def _format_setting_change(change: SettingChange, is_size_private: bool) -> tuple[str, str]:
    if change.key == "records" and is_size_private:
        return "Records", "changed"
    label = {"epsilon": "Cap ε", "rho": "Cap ρ", "delta": "Total δ"}.get(change.key)
    return (
        label or change.key[:1].upper() + change.key[1:],
        f"{change.old or 'none'} → {change.new or 'none'}",
    )
