"""Builders for loss trees, and the assertion that a bound is sound and tight."""

from fractions import Fraction

from dptui.losses import tree as losses
from dptui.losses.composition.tight import compute_epsilon_bound
from dptui.values.rounding import to_float_up

DEFAULT_TOLERANCE, EDGE_CASE_TOLERANCE = 1e-3, 1e-2


def to_fraction(number):
    return Fraction(str(number))


def make_declared(epsilon, delta=0):
    return losses.ApproximateDpLoss(to_fraction(epsilon), to_fraction(delta))


def make_laplace(epsilon):
    return losses.LaplaceLoss(to_fraction(epsilon))


def make_gaussian(sigma):
    return losses.GaussianLoss(1 / to_fraction(sigma) ** 2)


def make_sampled(loss, rate):
    return losses.PoissonSampledLoss(loss, to_fraction(rate))


def repeat_loss(count, loss):
    return losses.SequentialComposition(((loss, count),))


def compose_losses(*items):
    return losses.SequentialComposition(tuple((item, 1) for item in items))


def compose_parallel(*options):
    return losses.ParallelComposition(options)


def make_training_run(sigma, rate, steps):
    return repeat_loss(steps, make_sampled(make_gaussian(sigma), rate))


def compute_epsilon(loss, delta):
    return to_float_up(compute_epsilon_bound(loss, to_fraction(delta)).epsilon)


def assert_brackets(true_delta, epsilon, delta, within=DEFAULT_TOLERANCE):
    """Assert that `epsilon` is an upper bound with relative error at most `within`."""
    assert true_delta(epsilon) <= delta * (1 + 1e-12), "below the true ε"
    assert epsilon == 0 or true_delta(epsilon / (1 + within)) > delta, "too far above the true ε"
