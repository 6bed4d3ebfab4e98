from typing import Any

from mpips.data._files import Listed
from mpips.data.files.finding import Files
from mpips.data.tables import inputs
from mpips.data.tables.inputs import MATRIX_FEATURES, MemoryTable

__all__ = ["MATRIX_FEATURES", "MemoryTable", "as_input"]


def as_input(data: Any) -> Any:
    found = data if isinstance(data, Listed) else inputs.as_input(data)
    return found.paths if isinstance(found, Files) else found
