"""Messages that describe history records and discrepancies with the journal.

`storage` raises these messages, and stores `describe_discrepancy` in the session.
"""

from collections.abc import Sequence

from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.records import (
    ApprovalEntry,
    ChangeEntry,
    Discrepancy,
    ForgetEntry,
    FrozenEntry,
    HistoryEntry,
    LockEntry,
    SpendEntry,
    VoidEntry,
)
from dptui.model.release import VOID, Release
from dptui.model.session import Session
from dptui.values.fields import format_value
from dptui.values.formatting import format_guarantee, format_rounded_up, pluralize
from dptui.values.memoization import memoize_on_instance

_PRIVATE_KEYS = ("records", "records_at_most")
"""Keys whose values are omitted, because the report includes these messages."""
_MAX_LISTED_ITEMS = 3
_MAX_DESCRIPTION_LENGTH = 2_000
_SETTING_LABELS = {
    "epsilon": "the budget's ε",
    "rho": "the budget's ρ",
    "delta": "the budget's δ",
    "adjacency": "the adjacency",
    "appearances": "the appearances per person",
}


@memoize_on_instance
def format_stated_guarantee(terms: PrivacyParameters) -> str:
    """Format the stated guarantee of one query, or its noise if it states none."""
    values = terms.values()
    delta = values.get("delta") or None
    stated = format_guarantee(values.get("epsilon"), delta, values.get("rho"), values.get("mu"))
    if not stated:
        return f"{terms.mechanism.label} {terms.mechanism.describe_noise()}"
    if delta and "epsilon" not in values and not terms.mechanism.noise_distribution:
        stated += f", δ {format_rounded_up(delta)}"
    return f"{values['together']:,} × {stated}" if "together" in values else stated


def describe_spend(release: Release) -> str:
    count_prefix = f"{release.count:,} × " if release.count > 1 else ""
    date_suffix = f" of {release.date}" if release.date and release.at else ""
    return f'"{release.name}"{date_suffix}, {count_prefix}{format_stated_guarantee(release.terms)}'


def describe_change(change: ChangeEntry) -> str:
    if change.key == "import":
        return f"Imported {change.new or 'a table'}"
    if change.key in _PRIVATE_KEYS:
        return "Changed the number of records"
    subject = _SETTING_LABELS.get(change.key, change.key or "a setting")
    if change.key.startswith("limit "):
        subject = f'the limit "{change.key.removeprefix("limit ")}"'
        if not change.old or not change.new:
            return f"{'Added' if change.new else 'Removed'} {subject} ({change.old or change.new})"
    return f"Changed {subject} from {change.old or 'none'} to {change.new or 'none'}"


def describe_discrepancy(discrepancy: Discrepancy) -> str:
    kind, original, current = discrepancy
    if kind == "cap_raised" and isinstance(original.entry, ChangeEntry):
        return f"{describe_change(original.entry)}, with no recorded reason"
    description = _describe_entry(original.entry)
    if current is None or kind == "missing":
        description += " is missing"
    elif isinstance(original.entry, SpendEntry) and isinstance(current.entry, SpendEntry):
        old, new = original.entry.release.values(), current.entry.release.values()
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        old_texts, new_texts = (
            {k: format_value(x.get(k)) or "none" for k in keys} for x in (old, new)
        )
        edits = (
            key if key in _PRIVATE_KEYS else f"{key} from {old_texts[key]} to {new_texts[key]}"
            for key in keys
        )
        description += f" was altered: {', '.join(edits)}"
    else:
        description += " was altered"
    return description[:_MAX_DESCRIPTION_LENGTH]


def _describe_entry(entry: HistoryEntry) -> str:
    match entry:
        case SpendEntry(release) if release.status == VOID:
            return f'The void of "{release.name}"'
        case SpendEntry(release):
            return f"The spend {describe_spend(release)},"
        case FrozenEntry(release):
            return f'The frozen row "{release.name}"'
        case VoidEntry():
            return f'The void of "{entry.name}"'
        case ChangeEntry():
            return f'The record "{describe_change(entry)}"'
        case LockEntry():
            return (
                f"The lock on {', '.join(f'{key} {format_value(x)}' for key, x in entry.settings)}"
            )
        case ForgetEntry():
            return f'The reason "{entry.reason}"'
        case ApprovalEntry():
            return f"The approval by {entry.by}"


def summarize_lost_records(lost: Sequence[Discrepancy]) -> str:
    """Return text like `2 spends ("a", "b")`, or the record count if `lost` has no spend."""
    names = [
        x.original.entry.release.name for x in lost if isinstance(x.original.entry, SpendEntry)
    ]
    if not names:
        return f"{pluralize(len(lost), 'record')} of its history"
    listed_names = [f'"{name}"' for name in names[:_MAX_LISTED_ITEMS]] + ["…"] * (
        len(names) > _MAX_LISTED_ITEMS
    )
    return f"{pluralize(len(names), 'spend')} ({', '.join(listed_names)})"


def format_lost_records_warning(lost: Sequence[Discrepancy], is_restored: bool = False) -> str:
    summary = summarize_lost_records(lost)
    if is_restored:
        return f"Put back from the journal: {summary} that the file had lost or altered."
    return (
        f"The file has lost or altered {summary}. The journal's version is counted, and "
        "the next write puts it back; see `dptui verify` and `dptui restore`."
    )


def describe_pending(session: Session) -> list[str]:
    """Return one sentence for each edit in `session.pending`, with its effect meanwhile."""
    return [_describe_pending_edit(x, session) for x in session.pending]


def _describe_pending_edit(discrepancy: Discrepancy, session: Session) -> str:
    entry, description = discrepancy.original.entry, describe_discrepancy(discrepancy)
    if isinstance(entry, LockEntry):
        settings = ", ".join(f"{key} {format_value(value)}" for key, value in entry.settings)
        return f"The journal's spends were recorded under other settings: {settings}."
    if discrepancy in session.conflicts:
        return f"{description}."
    if isinstance(entry, ChangeEntry):
        return f"{description}, so the earlier value holds."
    return f"{description}, so its spend is charged."


def summarize_pending(session: Session) -> str:
    sentences = describe_pending(session)
    if len(sentences) > _MAX_LISTED_ITEMS:
        sentences[_MAX_LISTED_ITEMS:] = [f"And {len(sentences) - _MAX_LISTED_ITEMS:,} more."]
    if session.conflicts:
        sentences.append("Neither the file nor the journal is stricter, so writes are blocked.")
    return " ".join(sentences)


def format_pending_warning(session: Session) -> str:
    undo_hint = "edit the file to match" if session.conflicts else "run `dptui restore FILE`"
    return (
        f"{summarize_pending(session)} To keep the file's version, run "
        f"`dptui configure FILE --reason …`; to keep the journal's, {undo_hint}."
    )
