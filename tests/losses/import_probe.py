"""Print whether a closed form imports NumPy, then whether a short grid imports SciPy."""

import sys
from fractions import Fraction

from dptui.losses.composition.tight import compute_epsilon_bound
from dptui.losses.tree import GaussianLoss, LaplaceLoss, ParallelComposition, SequentialComposition

if __name__ == "__main__":
    delta, ninth = Fraction(1, 10**6), Fraction(1, 9)
    compute_epsilon_bound(
        ParallelComposition((GaussianLoss(Fraction(1)), LaplaceLoss(Fraction(1)))), delta
    )
    print("numpy" in sys.modules)
    compute_epsilon_bound(
        SequentialComposition(((GaussianLoss(ninth), 1), (LaplaceLoss(ninth), 50))), delta
    )
    print("scipy" in sys.modules)
