from mpips.data.tables.writing import write_csv

__all__ = ["write_csv"]
