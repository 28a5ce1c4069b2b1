"""Privacy loss distributions (PLDs) on a grid, with every numerical error added to the bound.

Invariant: each measure is positive, and its profile δ(ε) is nowhere below the true one. Convolution
preserves this, whether or not a measure sums to one.

This package handles only arrays. `tuning` chooses a grid, `discretization` turns `profiles` into a
`lattice`, and `convolution` composes lattices. `cyclic` composes spectra for large plans.
"""
