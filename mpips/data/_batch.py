from mpips.data.columns.batch import Batch, Rows, join_kept, join_rows

__all__ = ["Batch", "Rows", "join_kept", "join_rows"]
