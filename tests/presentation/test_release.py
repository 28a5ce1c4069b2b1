import subprocess
import sys

import pytest

from dptui.presentation.release import build_release_details, format_noise_summary
from tests.support import build_session

BUDGET = {"epsilon": 5, "delta": 1e-5}
TRAINING = {"mechanism": "dp-sgd", "noise_multiplier": 1.1, "sampling_rate": 0.01, "steps": 2000}


def get_release_details(parameters, budget=BUDGET, **dataset):
    session = build_session(budget, parameters, **dataset)
    return dict(build_release_details(session.releases[0], session))


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (
            {"mechanism": "laplace", "epsilon": 0.35},
            "noise scale 2.858, within ±8.56 in 95% of draws",
        ),
        ({"mechanism": "gaussian", "sigma": 10}, "noise σ 10, within ±19.6 in 95% of draws"),
        ({"mechanism": "gaussian", "rho": 0.02}, "noise σ 5, within ±9.8 in 95% of draws"),
        # P(|noise| > m) is 2e^-m/(1 + e): 7.3% at 2 and 2.7% at 3.
        ({"mechanism": "discrete-laplace", "epsilon": 1}, "scale 1, within ±3 in"),
        ({"mechanism": "randomized-response", "epsilon": 1}, "53.8% of answers"),  # 2/(1 + e)
        ({"mechanism": "randomized-response", "epsilon": 0}, "100% of answers"),
        ({"mechanism": "exponential", "epsilon": 0.5}, "scale 4 × sensitivity"),
        ({"mechanism": "exponential", "epsilon": 0}, "equally likely"),
        (
            {**TRAINING, "batches": "shuffled"},
            "multiplier 1.1, 2,000 steps, shuffled batches of 1%",
        ),
        ({"epsilon": 1}, "declared"),
    ],
)
def test_noise_summary_describes_each_mechanism(parameters, expected):
    line = format_noise_summary(build_session(BUDGET, parameters).releases[0])
    assert expected in line and len(line) <= 76


def test_module_does_not_import_numpy():
    code = "import sys, dptui.presentation.release; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_details_omit_empty_rows():
    assert get_release_details({"epsilon": 1}) == {
        "Mechanism": "declared",
        "Guarantee": "ε 1 at δ 0",
    }


def test_spend_details_include_noise_sample_and_attribution():
    parameters = {"mechanism": "laplace", "epsilon": 1, "sensitivity": 2, "count": 2, "part": "a/b"}
    audit = {"status": "spent", "by": "ana", "at": "2027-01-02T09:30:00Z", "note": "n"}
    assert get_release_details(
        {**parameters, **audit, "sample": "fresh", "sampling_rate": 0.1}
    ) == {
        "Mechanism": "Laplace",
        "Guarantee": "ε 0.1586 at δ 0 each",  # ln(1 + 0.1(e − 1))
        "Noise": "scale 2",
        "Sensitivity": "2 (L1)",
        "Margin of error": "±6 in 95% of draws",  # 2 ln 20 is 5.991
        "Partition": "a/b",
        "Sample": "a fresh sample of 10%",
        "Note": "n",
        "Spent": "by ana on 2027-01-02 09:30 UTC",
    }


def test_guarantee_is_computed_from_actual_noise():
    laplace = get_release_details({"mechanism": "laplace", "epsilon": 0.1, "scale": 2})
    assert laplace["Guarantee"] == "ε 0.5 at δ 0" and "needs 10" in laplace["Too little noise"]
    gaussian = get_release_details({"mechanism": "gaussian", "rho": 0.01, "sigma": 1}, {"rho": 1})
    assert gaussian["Guarantee"] == "ρ 0.5"


def test_guarantee_starts_with_native_parameter():
    parameters = {"mechanism": "gaussian", "sigma": 2}
    assert get_release_details(parameters, {**BUDGET, "accounting": "gdp"})["Guarantee"].startswith(
        "μ 0.5, ε "
    )
    assert get_release_details(parameters, {**BUDGET, "accounting": "zcdp"})[
        "Guarantee"
    ].startswith("ρ 0.125, ε ")


def test_randomized_response_margin_requires_record_count():
    parameters = {"mechanism": "randomized-response", "epsilon": 1}
    assert "Margin of error" not in get_release_details(parameters)
    # 1.96 √(e/N)/(e − 1) is 0.188 points.
    assert get_release_details(parameters, records=10**6)["Margin of error"].startswith(
        "±0.189 points"
    )
