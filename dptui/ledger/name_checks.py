"""Checks on part names and tags, where a typo would give a spend a separate budget."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
lazy from difflib import get_close_matches

from dptui.accounting.parallel_composition import PartitionPath
from dptui.ledger.refusals import format_quoted_names
from dptui.model.release import VOID, Release
from dptui.model.session import Session, format_release_location
from dptui.model.tags import split_tag_path
from dptui.values.errors import InputError, Problem
from dptui.values.fields import normalize_name


class NewPartError(InputError):
    """A release names an unknown part of a partition, and `new_part` is not set."""


def index_partitions(session: Session) -> dict[PartitionPath, dict[str, str]]:
    """Return, for each partition in use, the original path of each part by its normalized name.

    A [[release]] table adds no part to a partition that `[partitions]` declares.
    """
    declared = _index_parts(_get_declared_parts(session))
    recorded = (row.terms.part for row in (*session.frozen, *session.releases) if row.uid)
    confirmed = _index_parts((*_get_declared_parts(session), *recorded))
    used = _index_parts(row.terms.part for row in (*session.frozen, *session.releases))
    return used | {partition: confirmed[partition] for partition in declared}


def _get_declared_parts(session: Session) -> list[str]:
    return [f"{name}/{part}" for name, parts in session.partitions.items() for part in parts]


def _index_parts(parts: Iterable[str | None]) -> dict[PartitionPath, dict[str, str]]:
    partitions: dict[PartitionPath, dict[str, str]] = defaultdict(dict)
    for part in dict.fromkeys(filter(None, parts)):
        for partition, name, spelling in _iter_partition_levels(part):
            partitions[partition].setdefault(name, spelling)
    return partitions


def declare_new_parts(before: Session, rows: Iterable[Release]) -> Mapping[str, tuple[str, ...]]:
    """Return `before.partitions` with the confirmed new parts that `rows` add to them."""
    partitions = dict(before.partitions)
    if not partitions:
        return before.partitions
    names = {tuple(map(normalize_name, name.split("/"))): name for name in partitions}
    used = (row.terms.part for row in before.releases)
    known = _index_parts((*_get_declared_parts(before), *used))
    for partition, parts in _index_parts(row.terms.part for row in rows).items():
        if partition in names and partition in known:
            new = (parts[name] for name in parts if name not in known[partition])
            partitions[names[partition]] += tuple(path.rpartition("/")[2] for path in new)
    return partitions


def _iter_partition_levels(part: str) -> Iterator[tuple[PartitionPath, str, str]]:
    names = part.split("/")
    path = tuple(map(normalize_name, names))
    for depth in range(1, len(path), 2):
        yield path[:depth], path[depth], "/".join(names[: depth + 1])


def list_part_paths(session: Session) -> list[str]:
    return sorted(
        spelling for parts in index_partitions(session).values() for spelling in parts.values()
    )


def get_new_partition_notices(before: Session, after: Session) -> list[str]:
    known = index_partitions(before)
    new = (parts for partition, parts in index_partitions(after).items() if partition not in known)
    return [
        f'"{next(iter(parts.values())).rpartition("/")[0]}" is a new partition. Its parts must '
        "hold different people, since each part can use the whole budget."
        for parts in new
    ]


def check_parts(before: Session, rows: Sequence[Release]) -> None:
    """Raise NewPartError if one of `rows` adds a part to a partition that `before` uses."""
    hint = "If its people are in no other part, confirm that it is a new part (--new-part)"
    if problems := [
        Problem("part", f"{cause} {hint}", format_release_location(row) if len(rows) > 1 else "")
        for row, cause in _find_unknown_parts(before, rows)
    ]:
        raise NewPartError(*problems)


def check_declared_parts(session: Session, rows: Sequence[Release]) -> None:
    """Raise InputError if one of the session's own `rows` names a part outside `[partitions]`."""
    hint = "Correct the row, or list the part under [partitions]"
    unknown = _find_unknown_parts(session, rows) if session.partitions else ()
    if problems := [
        Problem("part", f"{cause} {hint}", format_release_location(row))
        for row, cause in unknown
        if row.status != VOID
    ]:
        raise InputError(*problems)


def _find_unknown_parts(session: Session, rows: Sequence[Release]) -> Iterator[tuple[Release, str]]:
    rows_by_part = {row.terms.part: row for row in rows if row.terms.part}
    known = index_partitions(session) if rows_by_part else {}
    for part, row in rows_by_part.items():
        for partition, name, spelling in _iter_partition_levels(part):
            if (parts := known.get(partition)) and name not in parts:
                cause = (
                    f'"{spelling}" is not a part that "{spelling.rpartition("/")[0]}" has, and '
                    f"would get a separate full budget{_format_suggestion(name, parts)}"
                )
                yield row, cause


def _format_suggestion(name: str, known: dict[str, str]) -> str:
    """Return a sentence ending that suggests a value of `known`, whose keys are normalized."""
    if matches := get_close_matches(name[:100], known, n=1):
        return f'; did you mean "{known[matches[0]]}"?'
    options = format_quoted_names(list(known.values()))
    return f"; so far there {'is' if len(known) == 1 else 'are'} {options}."


def find_tag_problems(before: Session, spends: Iterable[Release]) -> Iterator[Problem]:
    """Yield missing or unknown tags, by which a spend could bypass a limit on `team/…`."""
    limited = [limit.tag for limit in before.limits if limit.tag and "/" in limit.tag]
    families = {split_tag_path(tag)[0]: tag.partition("/")[0] for tag in limited}
    if not families:
        return
    used = dict.fromkeys(tag for row in before.releases for tag in row.tags if "/" in tag)
    known = {split_tag_path(tag): tag for tag in (*used, *limited)}
    for row in spends:
        for family, spelling in families.items():
            choices = {"/".join(path[1:]): tag for path, tag in known.items() if path[0] == family}
            family_tags = [tag for tag in row.tags if split_tag_path(tag)[0] == family]
            if not family_tags:
                options = format_quoted_names(list(choices.values()))
                message = f'missing; limits are set by "{spelling}", so give one of {options}'
                yield Problem("tags", message, format_release_location(row))
            for tag in family_tags:
                path = split_tag_path(tag)
                if not any(path[:depth] in known for depth in range(2, len(path) + 1)):
                    suggestion = _format_suggestion("/".join(path[1:]), choices)
                    message = (
                        f'"{tag}" is in no limit and no row{suggestion} '
                        f'For a new "{spelling}", first add a limit or plan a release'
                    )
                    yield Problem("tags", message, format_release_location(row))
