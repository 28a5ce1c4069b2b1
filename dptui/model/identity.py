"""Every definition of "the same release", with the fields that it compares and its users.

Three more are part of `Release` itself: `==` compares all its TOML keys, `serial` identifies a row
within one process, and `uid` identifies a recorded spend in the file.

Digests are stored in sessions. Their inputs, the order of those and their spelling must not change.
"""

import zlib
from copy import replace
from functools import lru_cache
from itertools import chain

from dptui.mechanisms.privacy_parameters import PrivacyParameters, build_privacy_parameters
from dptui.model.dataset import Dataset
from dptui.model.records import FrozenEntry, HistoryEntry, HistoryRecord, SpendEntry
from dptui.model.release import PLANNED, Release
from dptui.values.errors import InputError
from dptui.values.fields import format_value, normalize_name

type PlanLink = tuple[str, tuple[str, ...]]
"""A normalized name and a part's path, which link a spend to its planned row."""

_normalize_name_cached = lru_cache(maxsize=4096)(normalize_name)


def compute_digest(*values: object) -> str:
    """Return a CRC-32 of `values` that is stable across processes. It is not cryptographic."""
    return format(zlib.crc32("\0".join(map(format_value, values)).encode()), "08x")


def get_digest_terms(row: Release) -> list[tuple[str, object]]:
    """Return the sorted privacy parameters of `row`, without a `sensitivity` of 1.

    It is the input of every stored digest. `ledger.discrepancies` compares it to detect edits.
    """
    return sorted(pair for pair in row.terms.values().items() if pair != ("sensitivity", 1))


def get_plan_link(row: Release) -> PlanLink:
    """Return the normalized `known_as` or `name` of a planned row, and its part.

    `model.remainders` matches it with `get_spend_link` to subtract spends from the plan.
    """
    return get_link_name(row), row.terms.path


def get_link_name(row: Release) -> str:
    return _normalize_name_cached(row.known_as or row.name)


def get_spend_link(spend: SpendEntry) -> PlanLink:
    """Return the normalized `plan` of `spend`, and its part: the link of its planned row."""
    return _normalize_name_cached(spend.plan or ""), spend.release.terms.path


def compute_release_signature(row: Release) -> str:
    """Return a digest of the privacy parameters, `reads`, `tags` and `id`.

    It omits `records` and `dataset_appearances`, which come from the dataset. `ledger.spends`
    stores it as `SpendEntry.row`, by which `model.remainders` distinguishes rows that share a link.
    """
    terms = get_digest_terms(row)
    values = (
        x for pair in terms if pair[0] not in ("records", "dataset_appearances") for x in pair
    )
    return compute_digest(*values, row.reads, row.tags, row.id)


def compute_release_fingerprint(row: Release) -> str:
    """Return a digest of `name`, the signature, `count`, `date` and `at`.

    A spent [[release]] table has no uid, so a stored void target refers to it by this digest.
    """
    return compute_digest(row.name, compute_release_signature(row), row.count, row.date, row.at)


def compute_record_fingerprint(record: HistoryRecord) -> str:
    """Return a digest of the uid and the release's fingerprint; without a release, the uid.

    An entry that has neither is digested whole. `ledger.recovery` stores the result as
    `ForgetEntry.target`, so accepting the loss of one version of a record does not cover the next.
    """
    if row := record.release:
        return compute_digest(record.uid, compute_release_fingerprint(row))
    return record.uid or compute_digest(*record.entry)


def get_cost_key(entry: HistoryEntry) -> tuple[object, ...]:
    """Return the privacy parameters, `count`, `date`, `repeat`, `reads`, `tags`, `by` and `at`.

    These determine what a spend costs and which limits it counts against. `StoredLedger` derives
    uids from its digest for spends that share a uid, and a stored void target may hold those.
    Other entries have the empty key.
    """
    if not isinstance(entry, SpendEntry):
        return ()
    row = entry.release
    terms_digest = compute_digest(*chain(*get_digest_terms(row)))
    return terms_digest, row.count, row.date, row.repeat, row.reads, row.tags, row.by, row.at


def compute_frozen_row_digest(row: Release) -> str:
    """Return a digest of `name`, the signature, `date` and `repeat`.

    `ledger.locks` stores it in the uid of a frozen record. It omits `count`, so that two git
    branches assign the same uid to the same planned row.
    """
    return compute_digest(row.name, compute_release_signature(row), row.date, row.repeat)


def get_frozen_row_key(row: Release) -> tuple[object, ...]:
    """Return the privacy parameters, `name`, `date`, `repeat`, `reads`, `tags` and `id`.

    Of the frozen records with equal uids and keys, `StoredLedger` keeps the highest `count`.
    """
    return row.terms, row.name, row.date, row.repeat, row.reads, row.tags, row.id


def get_record_identity_key(record: HistoryRecord) -> object:
    """Return the uid and entry type; for a [[release]] table, its fingerprint's inputs but `name`.

    `ledger.discrepancies` first pairs the versions of a record by this key. None never matches.
    """
    if record.uid:
        return record.uid, type(record.entry)
    row = record.release if isinstance(record.entry, SpendEntry) else None
    return row and (compute_release_signature(row), row.count, row.date, row.at)


def get_record_name_key(record: HistoryRecord) -> object:
    """Return the entry type and normalized `name` of a spent, void or frozen table, else None.

    `ledger.discrepancies` pairs by this key what `get_record_identity_key` leaves unpaired.
    """
    row = None if record.uid else record.release
    if row and (isinstance(record.entry, FrozenEntry) or row.status != PLANNED):
        return type(record.entry), normalize_name(row.name)
    return None


def get_import_key(row: Release, dataset: Dataset) -> tuple[object, ...]:
    """Return the normalized `name`, the loss key, `count`, `date` and `id`.

    `ledger.spends` rejects an imported spend whose key equals that of an existing spend.
    """
    return normalize_name(row.name), _get_loss_key(row.terms, dataset), row.count, row.date, row.id


def has_same_loss(terms: PrivacyParameters, other: PrivacyParameters, dataset: Dataset) -> bool:
    """Return whether privacy loss, shared sample, part, `disjoint` and appearances are equal.

    The keys that state them may differ. `ledger.spends` uses it to test that a spend is as planned,
    and the table importer to test that a row matches the release that has its `id`.
    """
    return terms == other or _get_loss_key(terms, dataset) == _get_loss_key(other, dataset)


def matches_requested_terms(
    requested: PrivacyParameters, terms: PrivacyParameters, dataset: Dataset
) -> bool:
    """Return whether `requested` has the loss of `terms`, or of the noise calibrated for `terms`.

    It ignores `dataset_appearances`. `ledger.requests` uses it to match retries and planned rows.
    """
    requested = replace(requested, dataset_appearances=terms.dataset_appearances)
    if has_same_loss(requested, terms, dataset):
        return True
    if not terms.mechanism.innermost.noise_distribution:
        return False
    stated = terms.pin_noise().values()
    try:
        by_noise = build_privacy_parameters(
            {key: stated[key] for key in stated.keys() - {"epsilon", "rho"}}
        )
    except InputError:  # the noise parameters alone do not define this mechanism
        return False
    return has_same_loss(requested, by_noise, dataset)


def _get_loss_key(terms: PrivacyParameters, dataset: Dataset) -> tuple[object, ...]:
    sample = terms.shared_sample and (terms.shared_sample, terms.sampling_rate)
    population = terms.path, terms.disjoint, terms.get_group_size(dataset)
    return terms.pin_noise().get_loss(dataset.adjacency), sample, population
