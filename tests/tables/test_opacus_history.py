import json
import math
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dptui
from dptui.tables.importing import ImportFile
from dptui.values.errors import InputError
from tests.support import build_session, build_session_toml, run_cli, write_session

BASIC_SESSION = build_session({"epsilon": 5, "delta": 1e-5})
OPTIONS = {"delta": "1e-6", "batches": "poisson"}
HISTORY = [[1.1, 1 / 235, 470], [0.9, 0.0123, 100]]
RUN = {"name": "Run", "mechanism": "dp-sgd", "batches": "poisson", "noise_multiplier": 1.1}


def open_history(directory, document):
    return ImportFile(write_session(directory, json.dumps(document), "run.json"))


def read_releases(directory, document, session=BASIC_SESSION, **options):
    return open_history(directory, document).read(session, options).releases


@pytest.fixture
def import_history(tmp_path):
    def run_import(history, *flags):
        table = write_session(tmp_path, json.dumps(history), "history")
        return run_cli("import", tmp_path / "session.toml", table, *flags, "--json")

    return run_import


@pytest.mark.parametrize("document", [HISTORY, {"history": HISTORY, "mechanism": "prv"}])
def test_history_imports_as_one_release(tmp_path, document):
    (row,) = read_releases(tmp_path, document, **OPTIONS)
    assert (row.name, row.status, row.values()["delta"]) == ("run", "spent", Fraction(1, 10**6))
    assert str(row.values()["schedule"]) == "1.1 1/235 470; 0.9 0.0123 100"


def test_multi_phase_epsilon_matches_composed_gaussian(tmp_path, import_history):
    """At rate 1 a step is a Gaussian mechanism, so the run is one with μ² = Σ 1/σ²."""
    write_session(tmp_path, build_session_toml({"epsilon": 500, "delta": 1e-5}))
    sigmas = [10 + n / 10 for n in range(100)]
    flags = ("--batches", "poisson", "--delta", 1e-5)
    epsilon = import_history([[sigma, 1, 1] for sigma in sigmas], *flags).json["epsilon_spent"]
    mu = math.sqrt(sum(sigma**-2 for sigma in sigmas))
    low, high = (math.erfc((epsilon / mu + sign * mu / 2) / math.sqrt(2)) / 2 for sign in (1, -1))
    assert 0.98e-5 < high - math.exp(epsilon) * low <= 1.000001e-5


def test_delta_batches_and_shuffled_epochs_are_required(tmp_path):
    for options, keys in [
        ({}, ["delta", "batches"]),
        ({"batches": "shuffled"}, ["delta", "epochs"]),
    ]:
        with pytest.raises(InputError) as error_info:
            read_releases(tmp_path, HISTORY, **options)
        assert [problem.key for problem in error_info.value.problems] == keys
        assert (
            set(keys)
            <= open_history(tmp_path, HISTORY).get_option_fields(BASIC_SESSION, options).keys()
        )


@pytest.mark.parametrize(
    ("rate", "steps", "stated_epochs", "charged_epochs"),
    [(0.11111111111111112, 18, 2, 2), (1 / 49, 98, 2, 2), (1 / 49, 98, 5, 5), (1 / 49, 99, 1, 3)],
)
def test_shuffled_run_is_charged_for_each_started_epoch(
    tmp_path, import_history, rate, steps, stated_epochs, charged_epochs
):
    write_session(tmp_path, build_session_toml({"rho": 2}, adjacency="zero-out"))
    result = import_history(
        [[2.0, rate, steps]], "--batches", "shuffled", "--epochs", stated_epochs
    ).json
    assert result["rho_spent"] == charged_epochs / (2 * 2**2)  # each epoch at 1/(2σ²)


def list_spent_steps(directory):
    rows = dptui.load(directory / "session.toml").get_releases_by_status("spent")
    return [sum(phase.steps for phase in row.terms.mechanism.phases) for row in rows]


def test_resumed_run_is_charged_only_for_new_steps(tmp_path, import_history):
    write_session(tmp_path, build_session_toml({"rho": 1e6}))
    flags = ("--name", "Run", "--batches", "poisson")
    later_history = [[1.1, 0.01, 250], [0.9, 0.01, 30]]
    histories = [
        [[1.1, 0.01, 100]],
        [[1.1, 0.01, 200]],
        later_history,
        later_history,
        [[1.1, 0.01, 100]],
    ]
    assert import_history(histories[0], *flags).status == 0
    statuses = [import_history(history, *flags, "--resumed").status for history in histories[1:]]
    assert statuses == [0, 0, 3, 3]
    assert import_history(later_history, *flags, "--resumed", "no").status == 0
    assert list_spent_steps(tmp_path) == [100, 100, 80, 280]


def test_resumed_shuffled_run_is_charged_for_new_epochs(tmp_path, import_history):
    write_session(tmp_path, build_session_toml({"rho": 2}, adjacency="zero-out"))
    flags = ("--name", "Run", "--batches", "shuffled", "--epochs")
    import_history([[2, 0.1, 15]], *flags, 2)
    assert import_history([[2, 0.1, 35]], *flags, 5, "--resumed").json["rho_spent"] == 5 / 8


def test_reused_name_does_not_imply_resumption(tmp_path, import_history):
    write_session(tmp_path, build_session_toml({"rho": 1e6}))
    flags = ("--name", "Run", "--batches", "poisson")
    import_history([[1.1, 0.01, 100]], *flags)
    result = import_history([[1.1, 0.01, 300]], *flags)
    assert [problem["key"] for problem in result.json["problems"]] == ["resumed"]
    import_history([[1.1, 0.01, 300]], *flags, "--resumed", "no")
    assert list_spent_steps(tmp_path) == [100, 300]


def test_resumed_run_gets_no_credit_for_another_run_of_its_name(tmp_path, import_history):
    write_session(tmp_path, build_session_toml({"rho": 1e6}))
    flags = ("--name", "Run", "--batches", "poisson")
    import_history([[1.1, 0.01, 100]], *flags)
    import_history([[1.1, 0.01, 300]], *flags, "--resumed", "no")
    result = import_history([[1.1, 0.01, 500]], *flags, "--resumed")
    assert result.json["problems"][0]["message"].endswith("300 or 400")
    assert import_history([[1.1, 0.01, 500]], *flags, "--resumed-from", 450).status == 2
    import_history([[1.1, 0.01, 500]], *flags, "--resumed-from", 300)
    import_history([[1.1, 0.01, 550]], *flags, "--resumed")
    assert list_spent_steps(tmp_path) == [100, 300, 200, 50]


def test_reused_file_name_does_not_imply_resumption(tmp_path, import_history):
    write_session(tmp_path, build_session_toml({"rho": 1e6}))
    import_history([[1.1, 0.01, 100]], "--batches", "poisson")
    result = import_history([[1.1, 0.01, 300]], "--batches", "poisson")
    assert [problem["key"] for problem in result.json["problems"]] == ["resumed"]
    import_history([[1.1, 0.01, 300]], "--batches", "poisson", "--resumed")
    import_history([[0.8, 0.01, 400]], "--batches", "poisson")
    assert list_spent_steps(tmp_path) == [100, 200, 400]


def test_imported_run_replaces_planned_row(tmp_path, import_history):
    planned = {**RUN, "sampling_rate": 0.01, "steps": 1000, "delta": 1e-6, "tags": "team/ml"}
    write_session(tmp_path, build_session_toml({"epsilon": 2, "delta": 1e-6}, planned))
    result = import_history([[1.1, 0.01, 900]], "--name", "run", "--batches", "poisson").json
    assert result["epsilon_spent"] == result["epsilon_projected"] > 1
    (row,) = dptui.load(tmp_path / "session.toml").releases
    assert (row.status, row.tags) == ("spent", ("team/ml",))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "no training steps"),
        ({"history": None}, "no training steps"),
        ([[1.1, 0.01]], "entry 1: must be"),
        ([[1.1, None, 5]], "entry 1: sampling_rate: missing"),
        ([[1, 0.1, 5], [0, 0.1, 5]], "entry 2: noise_multiplier: must be above zero"),
        ([[1, 256, 5]], "sampling_rate"),
        ([[math.nan, 0.1, 5]], "not a number"),
    ],
)
def test_invalid_history_error_names_cause(tmp_path, document, cause):
    with pytest.raises(InputError, match=cause):
        read_releases(tmp_path, document, **OPTIONS)


KEYS = st.sampled_from(["history", "release", "frozen", "dataset", "format", "name", "epsilon"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.floats() | st.text("1a ", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(DOCUMENTS, st.sampled_from([OPTIONS, {"status": "spent"}]))
def test_arbitrary_json_parses_or_raises_input_error(tmp_path, document, options):
    with suppress(InputError):
        assert all(release.name for release in read_releases(tmp_path, document, **options))
