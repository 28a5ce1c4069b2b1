import pytest

from dptui.presentation.worksheets.libraries import build_library_calls
from tests.planning.calibrator.support import calibrate_inputs
from tests.support import run_cli

NOISE_INPUTS = {"given": "noise", "scale": 6, "sigma": 6, "sensitivity": 2, "delta": 1e-6}
REPLACE_FLAGS = ("--adjacency", "replace")
THRESHOLD_INPUTS = {**NOISE_INPUTS, "query": "histogram", "keys": "private", "threshold": 40}


@pytest.mark.parametrize(
    ("mechanism", "inputs", "expected"),
    [
        ("laplace", NOISE_INPUTS, "make_laplace scale=6"),
        ("laplace", NOISE_INPUTS, "AddLaplaceNoise scale=6"),
        ("laplace", NOISE_INPUTS, "LaplaceDpEvent noise_multiplier=3"),
        ("discrete-laplace", NOISE_INPUTS, "AddGeometricNoise alpha=6"),
        ("discrete-laplace", NOISE_INPUTS, "DpEvent noise_parameter=0.1666666 sensitivity=2"),
        ("gaussian", NOISE_INPUTS, "make_gaussian scale=6"),
        ("gaussian", NOISE_INPUTS, "AddGaussianNoise sigma_squared=36"),
        ("gaussian", NOISE_INPUTS, "GaussianDpEvent noise_multiplier=3"),
        ("gaussian", NOISE_INPUTS, "make_private noise_multiplier=3 max_grad_norm=2"),
        ("discrete-gaussian", NOISE_INPUTS, "AddDiscreteGaussianNoise sigma_squared=36"),
        ("discrete-gaussian", NOISE_INPUTS, "DiscreteGaussianDpEvent sigma=6 sensitivity=2"),
        ("laplace", {"epsilon": 3}, "make_laplace scale=0.3333334"),
        ("laplace", THRESHOLD_INPUTS, "make_laplace_threshold scale=6 threshold=40"),
        ("gaussian", THRESHOLD_INPUTS, "make_gaussian_threshold scale=6 threshold=40"),
        (
            "discrete-laplace",
            {**THRESHOLD_INPUTS, "threshold": 39.5},
            "Selection alpha=6 threshold=40",
        ),
        ("exponential", {"epsilon": 0.5, "sensitivity": 2}, "under zCDP scale=8"),
        ("randomized-response", {"epsilon": 1, "categories": 3}, "prob=0.5761168"),
        ("randomized-response", {"epsilon": 1, "categories": 3}, "=0.6358247 num_buckets=3"),
        ("randomized-response", {"epsilon": 1e-20, "categories": 3}, "prob=1/3"),
    ],
)
def test_calls_use_parameterization_of_each_library(mechanism, inputs, expected):
    calls = [
        " ".join([name, *(f"{key}={value}" for key, value in arguments.items())])
        for name, arguments in build_library_calls(calibrate_inputs(mechanism, **inputs))
    ]
    assert any(call.endswith(expected) for call in calls), calls


def test_only_poisson_batches_are_described_as_sampled():
    inputs = {"solve_for": "epsilon", "noise_multiplier": 2, "delta": 1e-5, "epochs": 2}
    poisson, shuffled = (
        dict(
            build_library_calls(
                calibrate_inputs("dp-sgd", batches=batches, batch_size=100, records=300, **inputs)
            )
        )
        for batches in ("poisson", "shuffled")
    )
    assert poisson["in a PoissonSampledDpEvent"] == {"sampling_probability": "1/3"}
    assert poisson["in a SelfComposedDpEvent"] == {"count": "6"}
    assert shuffled == {
        "PyTorch DataLoader": {"batch_size": "100", "shuffle": "True", "drop_last": "False"},
        "Opacus make_private": {"noise_multiplier": "2", "poisson_sampling": "False"},
    }


def test_shuffled_run_without_batch_size_still_prints_shuffle():
    inputs = {"solve_for": "epsilon", "noise_multiplier": 2, "delta": 1e-5, "epochs": 2}
    calibration = calibrate_inputs("dp-sgd", batches="shuffled", sampling_rate=0.1, **inputs)
    assert dict(build_library_calls(calibration))["PyTorch DataLoader"] == {"shuffle": "True"}


@pytest.mark.parametrize(("participations", "is_printed"), [(1, True), (2, False)])
def test_single_epoch_tree_event_is_printed_only_for_one_participation(participations, is_printed):
    flags = ("--epsilon", 3, "--delta", 1e-5, "--steps", 100, "--adjacency", "zero-out")
    text = run_calibrate("dp-ftrl", *flags, "--participations", participations)
    assert "multiplier" in text
    assert ("SingleEpochTreeAggregationDpEvent" in text) == is_printed


def test_banded_event_has_the_sampling_rate_of_the_smallest_group():
    flags = ("--noise-multiplier", 2, "--delta", 1e-5, "--batch-size", 100, "--records", 1000)
    options = ("--epochs", 3, "--batches", "poisson", "--bands", 3, "--adjacency", "zero-out")
    assert "sampling_probability=100/333" in run_calibrate("dp-sgd", *flags, *options)


def run_calibrate(*flags):
    return " ".join(run_cli("calibrate", *flags).out.split())


def test_dp_accounting_uses_half_sensitivity_under_replace():
    text = run_calibrate(
        "gaussian", "--sigma", 6, "--sensitivity", 2, "--delta", 1e-6, *REPLACE_FLAGS
    )
    assert "noise_multiplier=6 for its PLDAccountant" in text
    assert "NeighboringRelation.REPLACE_ONE" in text
    assert 'sigma_squared="36"' in text


def test_tumult_partition_selection_requires_sensitivity_one():
    calls = dict(
        build_library_calls(calibrate_inputs("discrete-laplace", **THRESHOLD_INPUTS, cells=3))
    )
    assert [name for name in calls if "Tumult" in name] == ["Tumult AddGeometricNoise"]


def test_notes_give_opacus_sampling_rate_and_step_count():
    flags = ("--noise-multiplier", 2, "--delta", 1e-5, "--batch-size", 256, "--records", 1000)
    text = run_calibrate("dp-sgd", *flags, "--epochs", 3, "--batches", "poisson")
    assert (
        "samples at 1/4 and takes 4 steps an epoch. Stop after step 12, which is 3 epochs." in text
    )
    assert "drop_last=True would raise the rate to 1/3" in text
    assert "Opacus cannot" in run_calibrate(
        "dp-sgd", *flags, "--epochs", 3, "--batches", "fixed-size"
    )
