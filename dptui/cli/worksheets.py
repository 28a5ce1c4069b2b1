"""`dptui calibrate` and `plan`: solve for noise, privacy or error, optionally against a session."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path

from dptui.api import load
from dptui.cli.arguments import (
    add_field_flags,
    add_json_flag,
    check_exclusive_flags,
    format_flag,
    get_flag_values,
)
from dptui.cli.commands import EXIT_OK, EXIT_OVER_BUDGET
from dptui.cli.output import print_blocks, print_json
from dptui.model.dataset import COST_AFFECTING_DATASET_KEYS, DATASET_FIELDS, read_dataset
from dptui.presentation.text import flatten_sections
from dptui.values.errors import InputError, Problem, locate_errors
lazy from dptui.accounting.balance import Balance
lazy from dptui.planning.calibrator.inference import CALIBRATOR_VALUE_FIELDS
lazy from dptui.planning.calibrator.inputs import CALIBRATOR_FIELDS
lazy from dptui.planning.study.inputs import PLANNER_FIELDS
lazy from dptui.planning.study.request import infer_planner_inputs
lazy from dptui.presentation.blocks import Block
lazy from dptui.presentation.worksheets import planner
lazy from dptui.presentation.worksheets.calibrator import build_calibration_result
lazy from dptui.presentation.worksheets.calibrator_figures import get_calibrator_figures
lazy from dptui.presentation.worksheets.calibrator_views import build_calibration_views
lazy from dptui.presentation.worksheets.result import WorksheetResult, build_budget_fit_note
lazy from dptui.services.calibration import calibrate_from_keys
lazy from dptui.services.study import plan_study
lazy from dptui.services.worksheets import (
    create_unbudgeted_session,
    fits_after_plan,
    get_usage_after_plan,
)

_DATASET_FLAGS = (DATASET_FIELDS["appearances"], DATASET_FIELDS["adjacency"])


def _add_session_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--session",
        type=Path,
        metavar="FILE",
        help="Work against this session's dataset and balance, and exit 1 if the release would "
        "not fit. The file is only read.",
    )
    parser.add_argument(
        "--remaining", action="store_true", help="Use the budget that remains after the plan."
    )
    add_json_flag(parser)


def _load_balance(options: argparse.Namespace) -> Balance:
    dataset_values = get_flag_values(options, _DATASET_FLAGS)
    if options.remaining and options.epsilon:
        check_exclusive_flags(["epsilon", "remaining"])
    if options.session is None:
        if options.remaining:
            raise InputError.for_key("remaining", "needs --session FILE")
        return Balance(create_unbudgeted_session(read_dataset(dataset_values)))
    if dataset_values:
        raise InputError(*(Problem(key, "comes from --session; omit it") for key in dataset_values))
    session = load(options.session)
    with locate_errors(options.session):
        return Balance(session)


def _print_worksheet_result(
    options: argparse.Namespace,
    headline: WorksheetResult,
    balance: Balance,
    get_figures: Callable[[], Mapping[str, object]],
    get_details: Callable[[], list[Block]],
) -> int:
    fits, fit_blocks = fits_after_plan(headline.release, balance), []
    if headline.release and fits is not None:  # otherwise its blocks give the reason
        fit_blocks = [
            build_budget_fit_note(get_usage_after_plan(headline.release, balance), balance)
        ]
    if options.json:
        print_json({**get_figures(), "fits": fits})
    else:
        print_blocks([*headline.blocks, *fit_blocks, *get_details()])
    return EXIT_OVER_BUDGET if fits is False else EXIT_OK


_CALIBRATE_EXAMPLES = """examples:
  dptui calibrate laplace --epsilon 0.5 --count 3
  dptui calibrate laplace --margin 50 --confidence 99%
  dptui calibrate gaussian --epsilon 1 --delta 1e-6 --query sum --upper 250
  dptui calibrate gaussian --sigma 20 --count 60 --delta 1e-6 --json
  dptui calibrate discrete-laplace --scale 1 --threshold 5
  dptui calibrate randomized-response --epsilon 1 --records 2000
  dptui calibrate dp-sgd --epsilon 3 --delta 1e-5 --batches poisson --sampling-rate 1% --steps 1000
  dptui calibrate laplace --session clinic.toml --remaining --count 4"""


def configure_calibrate(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Give the privacy, the noise or the margin of error, and get the other two.\n"
        "For training, give two of --epsilon, --noise-multiplier and --steps. dp-sgd\n"
        "accepts --epochs instead of --steps, and needs --batches, the sampling method.\n"
        "Give Gaussian noise and --epsilon without --delta to get the δ."
    )
    parser.usage = "%(prog)s MECHANISM [flags]"
    parser.epilog = _CALIBRATE_EXAMPLES
    choices = ", ".join(CALIBRATOR_FIELDS["mechanism"].choices)
    parser.add_argument("mechanism", metavar="MECHANISM", help=f"One of: {choices}.")
    add_field_flags(
        parser,
        [
            *CALIBRATOR_VALUE_FIELDS.values(),
            *(DATASET_FIELDS[key] for key in COST_AFFECTING_DATASET_KEYS),
        ],
    )
    _add_session_flags(parser)


def run_calibrate(options: argparse.Namespace) -> int:
    balance, flags = (
        _load_balance(options),
        get_flag_values(options, CALIBRATOR_VALUE_FIELDS.values()),
    )
    calibration = calibrate_from_keys(
        options.mechanism, flags, balance, options.remaining, format_flag
    )
    return _print_worksheet_result(
        options,
        build_calibration_result(calibration, balance.session),
        balance,
        lambda: get_calibrator_figures(calibration, balance)._asdict(),
        lambda: flatten_sections(build_calibration_views(calibration, balance.session)),
    )


_RANGE_KEYS = ("prior_low", "prior_high")
_INFERRED_KEYS = ("solve_for", "range", *_RANGE_KEYS)
_PLAN_FLAGS = [field for key, field in PLANNER_FIELDS.items() if key not in _INFERRED_KEYS]
_PLAN_EXAMPLES = """examples:
  dptui plan --quantities 3 --epsilon 0.5 --subjects 20 --prior-fold 8
  dptui plan --quantities 3 --epsilon 0.5 --prior-range 1/4 4 --fold-error 1.5
  dptui plan --quantities 3 --epsilon 1 --subjects "14, 40, 120" --prior-fold "5, 8"
  dptui plan --quantities 3 --subjects 200 --f 0.1 --json
  dptui plan --quantities 2 --epsilon 1 --linear --prior-range 40 200 --error 5
  dptui plan --quantities 3 --subjects 40 --session clinic.toml --remaining"""


def configure_plan(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "The error of d noisy means over N subjects, as a share of their public range, is\n"
        "f = d/(εN). Omit one of --quantities, --epsilon, --subjects, the prior and the\n"
        "target error, and it is solved for. Give them all to check the target."
    )
    parser.usage = "%(prog)s [flags]"
    parser.epilog = _PLAN_EXAMPLES
    add_field_flags(
        parser, [*_PLAN_FLAGS, DATASET_FIELDS["appearances"], DATASET_FIELDS["adjacency"]]
    )
    parser.add_argument(
        "--prior-range",
        nargs=2,
        action="append",
        metavar=("LOW", "HIGH"),
        help="The public bounds, instead of --prior-fold. Repeat it for each quantity.",
    )
    parser.add_argument(
        "--linear",
        action="store_true",
        help="Errors are differences, not ratios. --error implies it.",
    )
    _add_session_flags(parser)


def run_plan(options: argparse.Namespace) -> int:
    balance = _load_balance(options)
    try:
        result = plan_study(_read_study_inputs(options), balance, options.remaining)
        headline = planner.compute_result(result.inputs, balance.session)
    except InputError as error:
        renamed = (
            problem._replace(key="prior_range") if problem.key in _RANGE_KEYS else problem
            for problem in error.problems
        )
        raise InputError(*renamed) from None
    return _print_worksheet_result(
        options,
        headline,
        balance,
        lambda: result.figures._asdict(),
        lambda: flatten_sections(planner.build_views(result.inputs, balance)),
    )


def _read_study_inputs(options: argparse.Namespace) -> dict[str, str]:
    flags = get_flag_values(options, _PLAN_FLAGS) | ({"epsilon": "1"} if options.remaining else {})
    if ranges := options.prior_range:
        if "prior_fold" in flags:
            check_exclusive_flags(["prior_fold", "prior_range"])
        if not all(bound.strip() for bounds in ranges for bound in bounds):
            raise InputError.for_key("prior_range", "has an empty bound; give LOW and HIGH")
        flags |= dict(zip(_RANGE_KEYS, map(", ".join, zip(*ranges, strict=True)), strict=True))
    check_exclusive_flags([key for key in ("f", "fold_error", "error") if key in flags])
    return infer_planner_inputs(flags, options.linear)
