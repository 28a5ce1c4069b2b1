import math
from importlib.metadata import version
from types import SimpleNamespace

import opendp.prelude as dp
import polars as pl
import pytest

import dptui
from tests.interop.printed import run_manual
from tests.support import build_session_toml, write_session

dp.enable_features("contrib", "honest-but-curious", "idealized-numerics")

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

INTEGER_SPACE = dp.vector_domain(dp.atom_domain(T=int)), dp.symmetric_distance()
CLAMPED_SUM = INTEGER_SPACE >> dp.t.then_clamp((0, 100)) >> dp.t.then_sum()
LAPLACE, GAUSSIAN = (
    CLAMPED_SUM >> dp.m.then_laplace(200.0),
    CLAMPED_SUM >> dp.m.then_gaussian(500.0),
)
IS_BEFORE_0_17 = version("opendp").startswith("0.16.")
BASIC, ZCDP = {"epsilon": 9, "delta": 0.4}, {"rho": 9, "delta": 1e-5, "delta_reserve": 5e-6}


@pytest.fixture
def spend_measurement(tmp_path_factory):
    def spend(measurement, budget=BASIC, dataset=None, **keys):
        path = write_session(
            tmp_path_factory.mktemp("spend"), build_session_toml(budget, **dataset or {})
        )
        dptui.spend(path, "query", measurement=measurement, **keys)
        return dptui.status(dptui.load(path))

    return spend


def test_clamped_sum_is_charged_by_privacy_map(spend_measurement):
    assert spend_measurement(LAPLACE, d_in=1)["epsilon_spent"] == 0.5
    assert spend_measurement(LAPLACE, d_in=3, count=2)["epsilon_spent"] == 3
    assert spend_measurement(GAUSSIAN, ZCDP, d_in=1)["rho_spent"] == pytest.approx(0.02)


def test_gaussian_has_same_epsilon_in_every_measure(spend_measurement):
    profile = dp.c.make_zCDP_to_approxDP(GAUSSIAN)
    renyi = dp.m.make_user_measurement(
        *INTEGER_SPACE,
        dp.renyi_divergence(),
        sum,
        lambda d_in: lambda order: 0.02 * order * d_in**2,
    )
    expected = profile.map(1).epsilon(1e-6)
    for measurement, keys in [
        (GAUSSIAN, {"delta": 1e-6}),
        (profile, {"delta": 1e-6}),
        (dp.c.make_zCDP_to_approxDP(dp.c.make_approximate(GAUSSIAN)), {"delta": 1e-6}),
        (dp.c.make_fix_delta(profile, 1e-6), {}),
        (renyi, {"delta": 1e-6}),
    ]:
        status = spend_measurement(measurement, d_in=1, **keys)
        assert status["epsilon_spent"] == pytest.approx(expected, rel=1e-3)
        assert status["delta_spent"] == pytest.approx(1e-6)


def test_context_and_query_supply_d_in(spend_measurement):
    context = dp.Context.compositor([1, 2], dp.unit_of(contributions=2), dp.loss_of(epsilon=1.0), 4)
    query = context.query().count().laplace()
    assert spend_measurement(query)["epsilon_spent"] == pytest.approx(0.25)
    assert spend_measurement(context)["epsilon_spent"] == pytest.approx(1)
    assert len(context.remaining_privacy_loss()) == 4


def test_private_partition_selection_delta_is_charged(spend_measurement):
    loss, frame = dp.loss_of(rho=0.1, delta=1e-7), pl.LazyFrame({"key": [1, 2]})
    context = dp.Context.compositor(frame, dp.unit_of(contributions=1), loss, 1)
    query = context.query().group_by("key").agg(dp.len())
    rho, delta = query.resolve().map(1)
    assert spend_measurement(query, ZCDP)["rho_spent"] == pytest.approx(rho)
    assert spend_measurement(query, delta=1e-6)["delta_spent"] == pytest.approx(1e-6 + delta)
    with pytest.raises(dptui.OverBudgetError):
        spend_measurement(query, ZCDP | {"delta_reserve": delta / 2})


COUNTS = dp.t.make_count_by(*INTEGER_SPACE)
L2_COUNTS = COUNTS.output_domain, dp.l02inf_distance(dp.absolute_distance(T=int))


def compute_release_probability(weight, threshold):
    """Return P(a count of 1 is released), for integer noise with the unnormalised pmf `weight`."""
    min_noise = threshold - 1 if IS_BEFORE_0_17 else threshold
    return sum(map(weight, range(min_noise, 200))) / sum(map(weight, range(-200, 200)))


def measure_release_rate(measurement):
    return len(measurement(dict.fromkeys(range(10_000), 1))) / 10_000


def test_integer_laplace_threshold_is_charged_its_release_probability(spend_measurement):
    direct = dp.m.make_laplace_threshold(*COUNTS.output_space, 2.0, 4)
    expected = compute_release_probability(lambda x: math.exp(-abs(x) / 2), 4)
    assert measure_release_rate(direct) == pytest.approx(expected, abs=0.025)
    assert spend_measurement(direct, d_in=(1, 1, 1))["delta_spent"] == pytest.approx(expected)
    for chain in (COUNTS >> direct, COUNTS >> direct >> dp.new_function(len, TO=int)):
        assert spend_measurement(chain, d_in=1)["delta_spent"] == pytest.approx(expected)


@pytest.mark.parametrize(("sigma", "threshold"), [(1.0, 3), (2.0, 4), (1.5, 3)])
def test_integer_gaussian_threshold_is_charged_at_least_its_release_probability(
    spend_measurement, sigma, threshold
):
    direct = dp.m.make_gaussian_threshold(*L2_COUNTS, sigma, threshold)
    expected = compute_release_probability(lambda x: math.exp(-((x / sigma) ** 2) / 2), threshold)
    assert measure_release_rate(direct) == pytest.approx(expected, abs=0.025)
    for measurement in (direct, dp.c.make_zCDP_to_approxDP(direct)):
        assert spend_measurement(measurement, d_in=(1, 1, 1), delta=1e-9)["delta_spent"] >= expected


def make_threshold_context():
    loss = dp.loss_of(epsilon=1.0, delta=0.3)
    return dp.Context.compositor([1, 2], dp.unit_of(contributions=1), loss, split_evenly_over=1)


def make_fixed_delta_threshold():
    threshold = dp.m.make_gaussian_threshold(*L2_COUNTS, 1.0, 3)
    return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(threshold), 0.03)


@pytest.mark.parametrize(
    ("measurement", "keys", "expected"),
    [
        (make_threshold_context(), {}, 0.3),
        (make_fixed_delta_threshold(), {"d_in": (1, 1, 1)}, 0.03),
        (COUNTS >> dp.m.then_laplace_threshold(1.0, 1), {"d_in": 1}, 1 / (1 + math.e)),
        (
            dp.c.make_fixed_approxDP_to_approxDP(COUNTS >> dp.m.then_laplace_threshold(1.0, 3)),
            {"d_in": 1, "delta": 0.05},
            None,
        ),
    ],
)
def test_uncorrectable_threshold_is_rejected_only_before_0_17(
    spend_measurement, measurement, keys, expected
):
    if IS_BEFORE_0_17:
        with pytest.raises(dptui.InputError, match=r"upgrade to OpenDP 0\.17"):
            spend_measurement(measurement, **keys)
    elif expected is None:
        assert spend_measurement(measurement, **keys)["delta_spent"] >= keys["delta"]
    else:
        assert spend_measurement(measurement, **keys)["delta_spent"] == pytest.approx(expected)


REPLACE = {"adjacency": "replace"}
RANDOMIZED_RESPONSE = dp.m.make_randomized_response_bool(0.75)


def test_randomized_response_covers_one_record_at_any_distance(spend_measurement):
    status = spend_measurement(RANDOMIZED_RESPONSE, dataset=REPLACE | {"appearances": 3}, d_in=3)
    assert status["epsilon_spent"] == pytest.approx(3 * math.log(3))


def make_linear_measurement(domain, metric=INTEGER_SPACE[1]):
    return dp.m.make_user_measurement(domain, metric, dp.max_divergence(), len, lambda d: d / 2)


def make_array_domain(size=None):
    return dp.numpy.array2_domain(num_columns=2, size=size, norm=1.0, p=2, nan=False, T=float)


OPAQUE_DOMAIN_MEASUREMENT = make_linear_measurement(dp.user_domain("Rows", lambda _: True))
SIZED_ARRAY_MEASUREMENT = make_linear_measurement(make_array_domain(9))


@pytest.mark.parametrize("measurement", [OPAQUE_DOMAIN_MEASUREMENT, SIZED_ARRAY_MEASUREMENT])
def test_possibly_sized_domain_needs_distance_two_under_zero_out(spend_measurement, measurement):
    with pytest.raises(dptui.InputError, match="a distance of 2"):
        spend_measurement(measurement, dataset={"adjacency": "zero-out"}, d_in=1)
    assert (
        spend_measurement(measurement, dataset={"adjacency": "zero-out"}, d_in=2)["epsilon_spent"]
        == 1
    )


def test_unsized_extrinsic_domain_is_accepted_under_add_remove(spend_measurement):
    custom_domain = dp.user_domain("Rows", lambda _: True, SimpleNamespace(size=None))
    for domain in (make_array_domain(), custom_domain):
        assert spend_measurement(make_linear_measurement(domain), d_in=1)["epsilon_spent"] == 0.5


def test_sklearn_domain_is_sized_if_its_features_are(spend_measurement):
    sklearn_fit_domain = pytest.importorskip("opendp.extras.sklearn._domains").sklearn_fit_domain
    unsized, sized = (sklearn_fit_domain(make_array_domain(size)) for size in (None, 9))
    assert spend_measurement(make_linear_measurement(unsized), d_in=1)["epsilon_spent"] == 0.5
    with pytest.raises(dptui.InputError, match="records as public"):
        spend_measurement(make_linear_measurement(sized), d_in=2)


@pytest.mark.parametrize(
    ("bounds", "covers_replacement"),
    [
        ([{"per_group": 1}], False),
        ([{"per_group": 2}], True),
        ([{"per_group": 2, "num_groups": 1}], True),
        ([{"by": ["key"], "per_group": 1, "num_groups": 2}], False),
        ([{"by": ["key"], "per_group": 2, "num_groups": 1}], False),
        ([{"by": ["key"], "per_group": 2, "num_groups": 2}], True),
        ([{"per_group": 2}, {"by": ["key"], "per_group": 1}], False),
    ],
)
def test_every_polars_bound_must_cover_a_replaced_record(
    spend_measurement, bounds, covers_replacement
):
    unit = dp.unit_of(contributions=[dp.polars.Bound(**bound) for bound in bounds])
    context = dp.Context.compositor(pl.LazyFrame({"key": [1]}), unit, dp.loss_of(epsilon=1.0), 1)
    assert spend_measurement(context)["epsilon_spent"] == pytest.approx(1)
    if covers_replacement:
        assert spend_measurement(context, dataset=REPLACE)["epsilon_spent"] == pytest.approx(1)
    else:
        with pytest.raises(dptui.InputError, match="a distance of 2"):
            spend_measurement(context, dataset=REPLACE)


@pytest.mark.parametrize(("d_in", "epsilon"), [(1, 2), (2, 2), (3, 3), (4, 2)])
def test_appearances_that_the_distance_covers_are_not_charged_again(
    spend_measurement, d_in, epsilon
):
    assert (
        spend_measurement(LAPLACE, dataset={"appearances": 4}, d_in=d_in)["epsilon_spent"]
        == epsilon
    )


SIZED_SPACE = dp.vector_domain(dp.atom_domain(bounds=(0, 1)), size=9), dp.symmetric_distance()
PUBLIC_LENGTH_CONTEXT = dp.Context.compositor(
    pl.LazyFrame({"key": [1]}),
    dp.unit_of(contributions=2),
    dp.loss_of(epsilon=1.0),
    split_evenly_over=1,
    margins=[dp.polars.Margin(by=["key"], invariant="lengths")],
)


@pytest.mark.parametrize(
    ("measurement", "keys", "cause"),
    [
        (LAPLACE, {}, "d_in: missing"),
        (LAPLACE, {"d_in": 0}, "too small"),
        (LAPLACE, {"d_in": "one"}, "could not evaluate"),
        (LAPLACE, {"d_in": 1, "dataset": {"adjacency": "replace"}}, "a distance of 2"),
        (LAPLACE, {"d_in": 1, "epsilon": 0.1}, "epsilon: is set by"),
        (
            SIZED_SPACE >> dp.t.then_sum() >> dp.m.then_laplace(1.0),
            {"d_in": 2},
            "records as public",
        ),
        (PUBLIC_LENGTH_CONTEXT.query().select(dp.len(signed=True)), {}, "records as public"),
        (RANDOMIZED_RESPONSE, {"d_in": 1}, "records as public"),
        (RANDOMIZED_RESPONSE, {"d_in": 0, "dataset": REPLACE}, "too small"),
        (SIZED_ARRAY_MEASUREMENT, {"d_in": 1}, "records as public"),
        (OPAQUE_DOMAIN_MEASUREMENT, {"d_in": 1}, "cannot check whether the domain"),
        (
            make_linear_measurement(INTEGER_SPACE[0], dp.user_distance("own")),
            {"d_in": 1},
            "the metric",
        ),
        (dp.m.make_laplace(*CLAMPED_SUM.output_space, 1.0), {"d_in": 0}, "too small"),
        (CLAMPED_SUM, {"d_in": 1}, "not a Transformation"),
        (CLAMPED_SUM >> dp.m.then_laplace(0.0), {"d_in": 1}, "not private"),
        (dp.c.make_zCDP_to_approxDP(GAUSSIAN), {"d_in": 1}, "delta: missing"),
        (
            dp.m.make_user_measurement(
                *INTEGER_SPACE, dp.user_divergence("mine"), sum, lambda _: 0.1
            ),
            {"d_in": 1},
            "no bound for the measure",
        ),
    ],
)
def test_unsupported_measurement_error_names_cause(spend_measurement, measurement, keys, cause):
    with pytest.raises(dptui.InputError, match=cause):
        spend_measurement(measurement, **keys)


def test_documentation_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert dptui.status(run_manual("OpenDP"))["epsilon_spent"] > 0
