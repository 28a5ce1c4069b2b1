"""The kinds of privacy loss. There is no registry: each class implements all its bounds.

NumPy is imported lazily, so that most commands start without it.
"""
