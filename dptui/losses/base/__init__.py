"""The abstract classes that every kind of loss implements: `factor`, `loss` and `leaf`."""
