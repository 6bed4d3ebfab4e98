"""The helpers of ``mpips.data._arrow``, which imports pyarrow, without importing it yet."""

from importlib import import_module
from typing import Any


def _lazy(name: str) -> Any:
    return lambda *given: getattr(import_module("mpips.data._arrow"), name)(*given)


array_of, cells_from, strings_of = map(_lazy, ("array_of", "cells_from", "strings_of"))
is_number, is_text, whole = map(_lazy, ("is_number", "is_text", "whole"))
nulls_of, values_of = map(_lazy, ("nulls_of", "values_of"))
bits_of, text_cells = map(_lazy, ("_bits", "_plain_cells"))
