from mpips.data.columns.hashing import NameKeys, hash_strings

__all__ = ["NameKeys", "hash_strings"]
