"""Import and export of releases: CSV, TSV, .xlsx, JSON and Opacus histories."""
