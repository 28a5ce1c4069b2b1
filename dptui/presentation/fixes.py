"""Descriptions of the fixes for a plan that exceeds the budget."""

from dptui.planning.fixes import OverspendFix
from dptui.values.formatting import pluralize


def format_overspend_fix(fix: OverspendFix) -> str:
    old, new, _ = fix.edits[0]
    assert old
    match fix.kind:
        case "fewer" if new:
            return f'Release "{old.name}" {pluralize(new.count, "time")} instead of {old.count:,}'
        case "noisier" if new:
            count_suffix = f" each, so that all {old.count:,} fit" * (old.count > 1)
            amount = new.mechanism.describe_parameter(is_maximum=True)
            return f'Add noise to "{old.name}": {amount}{count_suffix}'
        case "shrink":
            rows = pluralize(len(fix.edits), "planned row")
            return f"Add noise to {rows}, keeping their proportions"
        case "stop":
            dropped_count = sum(
                old_row.count - (new_row.count if new_row else 0)
                for old_row, new_row, _ in fix.edits
                if old_row
            )
            queries = pluralize(dropped_count, "query", "queries")
            return f"End the plan where it runs out, dropping {queries}"
    return f'Drop "{old.name}"'
