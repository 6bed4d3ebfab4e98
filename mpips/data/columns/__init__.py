"""The schema of a table of features, and how its cells become keys. See docs/columns.md."""
