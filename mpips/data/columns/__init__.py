"""The schema of a table of features, and how cells become keys: see docs/reference/columns.md."""
