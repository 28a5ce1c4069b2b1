"""Autocompletion of partitions and tags, and confirmation of a new partition."""

from collections.abc import Sequence
from functools import cache, partial

from textual.app import App

from dptui.model.session import Session
from dptui.presentation.blocks import Note
from dptui.services.changes import NewPartError
from dptui.services.plan import list_known_partitions, list_known_tags
from dptui.tui.dialogs.choice import ChoiceDialog
from dptui.tui.widgets.text_editor import Completer

PARTITION_SIZE_KEYS = ("records", "records_at_most")
"""The keys that hold a partition's record count, which is invalid for another partition."""


def build_name_completers(session: Session) -> dict[str, Completer]:
    get_partitions, get_tags = (
        cache(partial(list_known_partitions, session)),
        cache(partial(list_known_tags, session)),
    )
    return {
        "part": lambda _: get_partitions(),
        "tag": lambda _: get_tags(),
        "tags": lambda text: _complete_tag_list(text, get_tags()),
    }


def _complete_tag_list(text: str, tags: Sequence[str]) -> list[str]:
    """Complete the last item of the comma-separated `text` with each unused tag."""
    last_item = text.rpartition(",")[2].lstrip()
    prefix = text.removesuffix(last_item)
    used_tags = {tag.strip() for tag in prefix.split(",")}
    return [prefix + tag for tag in tags if tag not in used_tags]


async def confirm_new_partition(app: App[object], error: NewPartError) -> bool:
    dialog = ChoiceDialog(
        "A new partition?",
        [Note(problem.message, "warning") for problem in error.problems],
        ["No, go back and correct it", "Yes: none of its people is in another partition"],
    )
    return await app.push_screen_wait(dialog) == 1
