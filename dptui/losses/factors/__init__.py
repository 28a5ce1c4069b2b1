"""Conversion of a loss tree into the flat product used by the PLD and Rényi bounds.

`flatten` builds the product, using `dominance` for partitions and `groups` for group privacy.
`partition_cases` expands its choices, and `profiles` evaluates it. No step may lower the loss.
"""
