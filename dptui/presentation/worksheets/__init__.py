"""Results of the calibrator, the planner and budget allocation, as presentation blocks."""
