"""Pure functions that render results as lines of styled text, independently of widgets."""
