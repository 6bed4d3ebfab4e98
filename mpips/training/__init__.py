"""The training loop that all models share. Subclass ``Model``, and it gives you the rest."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpips._cli.script import main as main
    from mpips._files import RunFiles as RunFiles
    from mpips._kernels.models.grouping import Numbering as Numbering
    from mpips._kernels.models.ranking import exact_scores as exact_scores
    from mpips._kernels.transport.slicing import mix as mix
    from mpips._model_checks import check_model as check_model
    from mpips._owners import Route as Route
    from mpips._owners import owners_of as owners_of
    from mpips._owners import send_to_owners as send_to_owners
    from mpips.data.files.together import share_out as share_out
    from mpips.training import values as values
    from mpips.training._embeddings import Embeddings as Embeddings
    from mpips.training._leaders import Ranking as Ranking
    from mpips.training._leaders import labels_of as labels_of
    from mpips.training._leaders import printable as printable
    from mpips.training._leaders import rankings as rankings
    from mpips.training._losses import Loss as Loss
    from mpips.training._model import CONSTANT as CONSTANT
    from mpips.training._model import Metrics as Metrics
    from mpips.training._model import Model as Model
    from mpips.training._model import Predicted as Predicted
    from mpips.training._negatives import Negatives as Negatives
    from mpips.training._negatives import pair_loss as pair_loss
    from mpips.training._numbering import draws as draws
    from mpips.training._numbering import number_keys as number_keys
    from mpips.training._numbering import totals_by_key as totals_by_key
    from mpips.training._option import INIT_VECTORS as INIT_VECTORS
    from mpips.training._option import Option as Option
    from mpips.training._option import OptionError as OptionError
    from mpips.training._option import Role as Role
    from mpips.training._option import Settings as Settings
    from mpips.training._ranking import Best as Best
    from mpips.training._ranking import Candidates as Candidates
    from mpips.training._ranking import KeyLists as KeyLists
    from mpips.training._run import Run as Run
    from mpips.training._source import Source as Source
    from mpips.training._stored import Stored as Stored
    from mpips.training._supervised import Supervised as Supervised
    from mpips.training._vectors import Vectors as Vectors
    from mpips.training._vectors import as_names as as_names

# Each name above is imported when first used, so that a command's help needs no NumPy.
_HOMES = {
    alias.name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
    if alias.asname
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name == "values":
            return import_module(".values", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
