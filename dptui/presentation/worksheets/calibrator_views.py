"""The calibrator's detail views: comparisons, tables and charts."""

import math
from collections.abc import Iterator
from fractions import Fraction

from dptui.accounting.rules import get_rule
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT
from dptui.mechanisms.gaussian import GaussianMechanism
from dptui.mechanisms.laplace import LaplaceMechanism
from dptui.mechanisms.noise import NoiseDistribution
from dptui.mechanisms.pure import SelectionMechanism
from dptui.model.session import Session
from dptui.planning.calibrator.additive_noise import compute_classic_bound
from dptui.planning.calibrator.aggregate_noise import LaplaceSum
from dptui.planning.calibrator.inputs import CALIBRATOR_FIELDS
from dptui.planning.calibrator.request import CalibrationRequest, has_margin, suggest_delta
from dptui.planning.calibrator.result import Calibration
from dptui.planning.calibrator.variants import (
    calibrate_at_equal_guarantee,
    calibrate_at_equal_rho,
    calibrate_at_other_epsilons,
)
from dptui.presentation.blocks import (
    Block,
    Chart,
    Heading,
    KeyValueList,
    Note,
    Section,
    Series,
    Table,
)
from dptui.presentation.worksheets.libraries import build_library_view
from dptui.services.worksheets import get_default_delta
from dptui.values.formatting import (
    NOT_APPLICABLE,
    format_count,
    format_guarantee,
    format_nearest,
    format_percent,
    format_rounded_down,
    format_rounded_up,
    pluralize,
)
from dptui.values.numbers import format_exact

_CHART_POINT_COUNT = 60
_NEIGHBOUR_CHANGES = {REPLACE: "replaced", ZERO_OUT: "replaced by a blank"}


def build_calibration_views(calibration: Calibration, session: Session) -> list[Section]:
    """Return the non-empty detail views of `calibration`."""
    noise = calibration.error
    views = {
        "Threshold": _build_threshold_view(calibration),
        "Other ε": _build_epsilon_sweep(calibration),
        "Other noise": _build_noise_comparison(calibration, session) if noise else (),
        "Signal-to-noise": _build_signal_to_noise_view(calibration, noise) if noise else (),
        "Libraries": build_library_view(calibration),
        "Notes": (
            *_build_sensitivity_notes(calibration.request),
            *_build_classic_bound_notes(calibration),
            *_build_interpretation_notes(calibration),
        ),
    }
    return [view for name, blocks in views.items() if (view := Section(name, list(blocks))).blocks]


def format_noise_scale(calibration: Calibration) -> str:
    """Format the noise scale, rounded up unless more noise could increase the privacy loss.

    The scale is exact with a threshold, where more noise releases more keys, and for the discrete
    Gaussian, whose privacy profile is not monotone in σ.
    """
    is_discrete = _has_discrete_noise(calibration) and issubclass(
        calibration.request.kind, GaussianMechanism
    )
    needs_exact_value = calibration.threshold or is_discrete
    return (
        format_exact(calibration.width)
        if calibration.width and needs_exact_value
        else format_rounded_up(calibration.width)
    )


def _has_discrete_noise(calibration: Calibration) -> bool:
    return bool(calibration.noise and calibration.noise.is_discrete)


def format_calibration_margin(calibration: Calibration) -> str:
    if calibration.margin is None:
        return NOT_APPLICABLE
    if calibration.randomized_response:
        return f"±{format_rounded_up(calibration.margin * 100, 3)} points"
    return f"{'±' if calibration.noise else ''}{format_rounded_up(calibration.margin)}"


def _build_threshold_view(calibration: Calibration) -> Iterator[Block]:
    if not (mechanism := calibration.threshold) or not (threshold := mechanism.threshold):
        return
    request, noise = calibration.request, mechanism.noise_distribution
    requested_size, delta = (
        request.parameters.get("cell_size"),
        mechanism.threshold_delta * request.answers,
    )
    nearby_sizes = (
        threshold + Fraction(step * noise.standard_deviation) for step in (-2, -1, 0, 1, 2, 4)
    )
    sizes = sorted({max(1, math.ceil(size)) for size in nearby_sizes} | {requested_size or 1})
    yield Note(
        f"With cells released at {format_rounded_up(threshold)} or more, "
        "a key that only one record holds appears "
        f"with probability δ {format_rounded_up(delta)}. The total cost includes it."
    )
    yield Table(
        ("True count", "Dropped"),
        [
            (
                format_nearest(Fraction(size)),
                _format_probability(mechanism.compute_drop_probability(size)),
            )
            for size in sizes
        ],
        ">>",
        sizes.index(requested_size) if requested_size else None,
    )


def _format_probability(probability: float) -> str:
    return "over 99.9%" if probability > 0.999 else format_percent(probability)


def _build_noise_comparison(calibration: Calibration, session: Session) -> Iterator[Block]:
    request, mechanism = calibration.request, calibration.query_mechanism
    if request.rho or (get_rule(session.budget).native_symbol == "ρ" and not request.is_amplified):
        rho = (
            calibration.rho
            or request.answers * mechanism.get_loss(request.dataset.adjacency).get_rho()
        )
        guarantee, alternatives = format_guarantee(rho=rho), calibrate_at_equal_rho(request, rho)
    elif calibration.epsilon:
        delta = request.delta or get_default_delta(session)
        guarantee = format_guarantee(calibration.epsilon, delta)
        alternatives = calibrate_at_equal_guarantee(request, calibration.epsilon, delta)
    else:
        return
    alternatives = [calibration if x.request.kind is request.kind else x for x in alternatives]
    errors = [
        (alternative.margin, alternative.error.standard_deviation)
        for alternative in alternatives
        if alternative.error
    ]
    if len(errors) < 2:
        return
    rows = [
        (
            alternative.request.kind.label,
            format_calibration_margin(alternative),
            format_nearest(deviation, 3),
        )
        for alternative, (_, deviation) in zip(alternatives, errors, strict=True)
    ]
    # Discrete noise is eligible only if the query results are known to be integers.
    is_integer_valued = request.query.query in ("count", "histogram") or _has_discrete_noise(
        calibration
    )
    eligible_indices = [
        i for i, x in enumerate(alternatives) if is_integer_valued or not _has_discrete_noise(x)
    ]
    best_index = min(eligible_indices or [0], key=errors.__getitem__)
    yield Note(f"Side by side, at {guarantee}:")
    yield Table(("Noise", "Margin", "Std dev"), rows, marked_index=best_index)
    text = f"Most accurate: {rows[best_index][0]}. Laplace noise uses no δ."
    if len(eligible_indices) < len(alternatives):
        text += " Discrete noise is an option only for integer-valued queries."
    if request.query.query == "custom":
        text += " L1 and L2 are taken as equal, as for one number."
    yield Note(text, "muted")


def _build_sensitivity_notes(request: CalibrationRequest) -> Iterator[Block]:
    if (query := request.query.query) == "custom":
        return
    l1, l2 = (
        request.compute_sensitivity(LaplaceMechanism),
        request.compute_sensitivity(GaussianMechanism),
    )
    change = _NEIGHBOUR_CHANGES.get(request.dataset.adjacency, "added or removed")
    yield Heading(f"Sensitivity of the {query}")
    yield KeyValueList(
        [("L1, for Laplace", format_rounded_up(l1)), ("L2, for Gaussian", format_rounded_up(l2))]
    )
    yield Note(
        f"When one record is {change}. The bounds must be public, and enforced before the noise "
        f"is added. {_format_estimator_note(request)}".strip(),
        "muted",
    )


def _format_estimator_note(request: CalibrationRequest) -> str:
    """Define the computation that the sensitivity is for, where the query's name does not."""
    query, adjacency = request.query.query, request.dataset.adjacency
    if query in ("sum", "vector") and adjacency == REPLACE:
        return "A record that a filter excludes has the value 0, clipped to the bounds."
    if query != "mean":
        return ""
    if request.is_shuffled:
        return "Noise is added to each record's value, and the reports are then averaged."
    count = f"{request.min_input_count:,}"
    if adjacency == ZERO_OUT:
        return f"The mean is the sum divided by {count}, and a blank adds 0."
    return f"If there are fewer than {count} values, pad them to that number with the midpoint."


def _build_epsilon_sweep(calibration: Calibration) -> Iterator[Block]:
    if not (rows := calibrate_at_other_epsilons(calibration)):
        return
    epsilons = [row.request.epsilon or row.epsilon for row in rows]
    current_epsilon = next(
        (x for x in (calibration.request.epsilon, calibration.epsilon) if x in epsilons), None
    )
    solves_for_steps = calibration.request.solve_for == "steps"
    columns = [_format_sweep_columns(row, solves_for_steps) for row in rows]
    yield Table(
        ("Total ε", *columns[0]),
        [
            (format_rounded_up(epsilon), *row.values())
            for epsilon, row in zip(epsilons, columns, strict=True)
        ],
        marked_index=epsilons.index(current_epsilon) if current_epsilon else None,
    )
    if any(
        (classic_result := compute_classic_bound(row)) and not classic_result.is_safe
        for row in rows
    ):
        yield Note("! marks a classic σ that is unsafe: too little noise.", "warning")
    points = [point for row in rows if (point := _get_log_point(row, solves_for_steps))]
    if len(points) > 1 and (current_point := _get_log_point(calibration, solves_for_steps)):
        series = [
            Series("", sorted([*points, current_point])),
            Series("now", [current_point], "marker"),
        ]
        y_label, _ = _get_plotted_quantity(calibration, solves_for_steps)
        yield Chart(f"{y_label} against ε", series, x_scale="log", y_scale="log")


def _format_sweep_columns(row: Calibration, solves_for_steps: bool) -> dict[str, str]:
    mechanism_type = row.request.kind
    if not has_margin(mechanism_type):
        if not solves_for_steps:
            return {
                CALIBRATOR_FIELDS[mechanism_type.noise_key].label: format_rounded_up(
                    row.query_mechanism.noise_level
                )
            }
        epochs = (
            {"Epochs": format_rounded_down(row.training_run.fractional_epochs)}
            if row.training_run
            else {}
        )
        return {"Steps": format_count(row.steps or 0), **epochs}
    label = "Shortfall" if issubclass(mechanism_type, SelectionMechanism) else "Margin"
    margin = {} if row.margin is None else {label: format_calibration_margin(row)}
    if row.randomized_response:
        return {"Random": format_percent(row.width), **margin}
    if row.error:
        signal = abs(row.request.typical or row.sensitivity)
        margin["Signal/noise"] = format_nearest(
            float(signal) / max(row.error.standard_deviation, 1e-200), 3
        )
    if classic_result := compute_classic_bound(row):
        mark = " " if classic_result.is_safe else "!"
        return {
            "σ": format_rounded_up(row.width),
            "Classic σ": format_nearest(classic_result.sigma) + mark,
            **margin,
        }
    return {
        "σ" if issubclass(mechanism_type, GaussianMechanism) else "Scale": format_noise_scale(row),
        **margin,
    }


def _get_plotted_quantity(
    row: Calibration, solves_for_steps: bool
) -> tuple[str, Fraction | float | None]:
    mechanism_type = row.request.kind
    if not has_margin(mechanism_type):
        if solves_for_steps:
            return "Steps", row.steps
        return CALIBRATOR_FIELDS[mechanism_type.noise_key].label, row.query_mechanism.noise_level
    if row.margin is None:
        return "Rate of random answers", row.width
    return "Shortfall" if issubclass(
        mechanism_type, SelectionMechanism
    ) else "Margin of error", row.margin


def _get_log_point(row: Calibration, solves_for_steps: bool) -> tuple[float, float] | None:
    _, value = _get_plotted_quantity(row, solves_for_steps)
    return (math.log10(row.epsilon), math.log10(value)) if row.epsilon and value else None


def _build_signal_to_noise_view(
    calibration: Calibration, noise: NoiseDistribution
) -> Iterator[Block]:
    request, sensitivity = calibration.request, calibration.sensitivity
    typical_value, deviation = request.typical or Fraction(0), noise.standard_deviation
    margin = calibration.margin or 0.0
    if deviation < 1e-100:
        return
    rows = [
        ("Noise multiplier", format_rounded_up((calibration.width or sensitivity) / sensitivity)),
        ("Sensitivity / noise", format_nearest(float(sensitivity) / deviation, 3)),
    ]
    if typical_value:
        rows.append(
            ("Typical value / noise", format_nearest(abs(float(typical_value)) / deviation, 3))
        )
        rows.append(
            ("Margin / typical value", format_percent(Fraction(margin) / abs(typical_value)))
        )
    if calibration.rho is not None:
        rows.append(("As zCDP, in all", f"ρ {format_rounded_up(calibration.rho)}"))
    yield KeyValueList(rows)
    half_width = max(1.3 * margin, 3.5 * deviation, float(noise.is_discrete))
    offsets = [
        half_width * (2 * index / _CHART_POINT_COUNT - 1) for index in range(_CHART_POINT_COUNT + 1)
    ]
    if noise.is_discrete:
        offsets = sorted({float(round(offset)) for offset in offsets})
    peak_density = noise.pdf(0)
    yield Chart(
        f"Noisy results around {format_nearest(typical_value)}" if typical_value else "The noise",
        [
            Series("", [(x / half_width, noise.pdf(x) / peak_density) for x in offsets]),
            Series(
                "margin",
                [(x / half_width, noise.pdf(x) / peak_density) for x in (-margin, margin)],
                "marker",
            ),
        ],
        # x is an offset from `typical_value`: a float sum would lose small noise on a large value.
        format_x_tick=lambda x: format_nearest(typical_value + Fraction(x * half_width)),
    )


def _build_classic_bound_notes(calibration: Calibration) -> Iterator[Block]:
    classic_result = compute_classic_bound(calibration)
    if classic_result is None:
        return
    formula = f"√(2 ln(1.25/δ))·Δ/ε gives σ {format_nearest(classic_result.sigma)}"
    yield Heading("The classic bound")
    if classic_result.is_proved:
        yield Note(f"{formula}. It is proved for ε below 1, but adds more noise than is needed.")
    elif classic_result.is_safe:
        yield Note(f"{formula}. It is not proved for ε of 1 or more, but is safe here.")
    else:
        yield Note(f"{formula}. That is unsafe here: too little noise for this ε and δ.", "bad")


def _format_margin_notes(calibration: Calibration) -> Iterator[str]:
    request = calibration.request
    if request.is_poisson_sampled or "sample_size" in request.parameters:
        yield "The margin is for the query on the sample, unscaled and without sampling error."
    if isinstance(error := calibration.error, LaplaceSum):
        yield f"The margin includes the noise of {pluralize(error.report_count, 'report')}."
    if "trials" in request.parameters:
        yield "The margin holds for whichever trial is best."


def _build_interpretation_notes(calibration: Calibration) -> Iterator[Block]:
    request = calibration.request
    notes = [request.kind.help]
    if issubclass(request.kind, SelectionMechanism):
        notes.append(request.kind.error_description)
    if response := calibration.randomized_response:
        notes.append(
            f"A random answer is drawn uniformly from all {response.categories:,} categories, the "
            "true one included. The error is that of one category's share, from the "
            "randomizing alone, and at the share where it is largest."
        )
    if request.answers > 1:
        notes.append(f"All {request.answers:,} enter the ledger as one release.")
    if calibration.margin is not None:
        notes += _format_margin_notes(calibration)
    if request.answers > 1 and calibration.noise:
        notes.append("The margin holds for each query, not for all of them simultaneously.")
    if calibration.steps:
        notes.append("Every training or tuning run costs. Using the model is free post-processing.")
    if calibration.delta and (record_count := request.records_for_delta):
        max_delta = format_nearest(suggest_delta(record_count))
        notes.append(
            f"For {pluralize(record_count, 'record')}, a δ of "
            f"{max_delta} or less is suggested; 1/n is the upper limit."
        )
    yield Heading("Interpretation")
    yield from (Note(note, "muted") for note in notes)
