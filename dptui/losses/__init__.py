"""Privacy losses and upper bounds on their ε.

`kinds` defines the losses. A tree of them has exact additive summaries, and `factors` flattens it
into a product from which `composition` computes ε. `base` holds the abstract classes, and `pld` the
array arithmetic.
"""
