"""The one table reader: delimited text, Parquet and frames, all as records."""
