"""What an option is, and those that every model's ``train`` command has."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from types import SimpleNamespace
from typing import Any

from mpips.errors import InputError
from mpips.training import values
from mpips.training._model import FEATURES, Model
from mpips.training.values import COLUMN, DATA, FILE, NON_NEGATIVE, SECONDS, SWITCH, Value, whole


class OptionError(InputError):
    """An option is unknown, lacks its value, or does not go with another."""


class Role(Enum):
    """What an option is to a run. Its record, its resuming and its heirs all follow from this."""

    DEFINES = auto()
    """It says what the stored numbers mean. No resumed or continued run may change it."""
    TUNES = auto()
    """It shapes what is learned. A resumed run must repeat it; a continued one may override it."""
    STEERS = auto()
    """Like ``TUNES``, but a resumed run may change it too: --epochs, or a bound on memory."""
    LAUNCHES = auto()
    """It concerns one launch, and is neither recorded nor inherited."""


@dataclass(frozen=True)
class Option:
    """``name`` is the Python keyword and the name in a config file; the flag has dashes for ``_``.

    With no ``default``, its value is None until ``Run.choose`` gives it one.
    """

    name: str
    value: Value
    help: str
    default: Any = None
    role: Role = Role.DEFINES
    repeats: bool = False
    """Whether it may be given several times, or as a list. Its value is then a tuple."""

    @classmethod
    def chosen(cls, name: str, help: str, value: Value = values.POSITIVE) -> "Option":
        """Return one that tunes, and that ``Run.choose`` sets unless it is given."""
        return cls(name, value, f"{help}  [default: from the data]", role=Role.TUNES)

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def negatable(self) -> bool:
        """Whether it is a switch that also has the flag ``--no-NAME``."""
        return self.value is SWITCH and self.default is not False

    def parse(self, given: Any) -> Any:
        """Return the value that ``given`` stands for; None stands for the default."""
        if (given := self.default if given is None else given) is None:
            return () if self.repeats else None
        if self.value is DATA:
            return given
        if isinstance(given, str) or not isinstance(given, Iterable) or self.value.takes_list:
            given = [given]
        elif not self.repeats:
            raise OptionError(f"{self.flag} is given a list; it takes one value")
        elif isinstance(given, set):
            given = sorted(given, key=str)  # each rank's set has an order of its own
        try:
            parsed = tuple(map(self.value.parse, given))
        except ValueError as error:
            raise OptionError(f"{self.flag}: {error}") from None
        return parsed if self.repeats else parsed[0]

    def recorded(self, value: Any) -> Any:
        """Return a parsed ``value`` as the run's record holds it."""
        if value is None:
            return None
        return list(map(self.value.record, value)) if self.repeats else self.value.record(value)

    def spelled(self, recorded: Any) -> str:
        """Return the flag that gives the option a ``recorded`` value."""
        if self.value is SWITCH:
            return self.flag if recorded else f"--no-{self.flag[2:]}"
        value = f"{recorded:.3g}" if isinstance(recorded, float) else shown(recorded)
        return f"{self.flag} {value}"


def shown(recorded: Any) -> str:
    """Return a recorded value for a message."""
    if isinstance(recorded, list):  # of columns, or of pairs of them
        recorded = ",".join(":".join(s) if isinstance(s, list) else str(s) for s in recorded)
    return "unset" if recorded in (None, "") else str(recorded)


class Settings(SimpleNamespace):
    """The value of each option, as an attribute."""


_tunes, _steers = partial(Option, role=Role.TUNES), partial(Option, role=Role.STEERS)
_launches, _repeats = partial(Option, role=Role.LAUNCHES), partial(Option, repeats=True)
_several = partial(_launches, repeats=True)
_FROM_TEXT, _FROM_SIZE = "  [default: from the first lines]", "  [default: from the data's size]"
_SHARE = values.number(lambda share: 0 <= share < 1, "from 0 to below 1, such as 0.1")
_LIST, _RUN_FOLDER = Value("COLUMN[:SEPARATOR]", str), values.NEW_FOLDER
_FILTER_HELP = "Shrink traffic between nodes: keys, compress, fp16 or int8; may be repeated."

_LABELS = (
    Option("label", COLUMN, "The column to predict. It implies --format table."),
    Option("weight", COLUMN, "The column that says how much each row counts."),
)
COLUMN_KINDS = (
    _repeats("ignore", COLUMN, "Leave a column out. Like the next, repeat it or use commas."),
    _repeats("categorical", COLUMN, "Read a column of numbers as categories."),
    _repeats("numeric", COLUMN, "Read whole numbers as amounts alone, and not also as ids."),
    _repeats("text", COLUMN, "Read a column as words and word pairs."),
    _repeats("list", _LIST, "Read a column as lists of ids, by default divided by |."),
)
"""A continued run may add to these, for columns that its model has no keys of."""
_COLUMN_PAIRS = (
    _repeats("same_ids", values.CROSS, "Give the ids of two columns the same keys."),
    _repeats("cross", values.CROSS, "Add a feature for each pair of values of two columns."),
)
READING = (
    _tunes("separator", Value("TEXT", str), f"Between cells, such as ; or tab.{_FROM_TEXT}"),
    _tunes("header", SWITCH, f"Whether the first row names the columns.{_FROM_TEXT}"),
    _tunes("encoding", values.from_text("NAME", str), "Of text, such as cp1252.  [default: UTF-8]"),
    _steers("skip_bad_lines", SWITCH, "Count and skip bad lines instead of stopping.", False),
)
_TRAINING = (
    _launches("out", _RUN_FOLDER, "Folder for the run. If it holds one, that resumes.  [required]"),
    _several("test", DATA, "Held-out data to score; may be repeated. It never steers training."),
    _steers("epochs", whole(1), "Passes over the data, in all. Raise it to train further."),
    _steers("tol", NON_NEGATIVE, "Stop early once training is within this relative tolerance."),
    _tunes("batch_size", whole(1, 2**24), f"Rows in a worker's step.{_FROM_SIZE}"),
    Option("seed", whole(0, 2**63 - 1), "Seed.", 0),
    _launches("init_from", values.FOLDER, "Start from the model of another run, and nothing else."),
    _launches("continue_from", _RUN_FOLDER, "Go on from a run, with its optimizer and settings."),
)
_VALIDATION = (
    _several("valid", DATA, "Held-out data that decides when to stop; may be repeated."),
    _launches("valid_share", _SHARE, f"Set this share of DATA aside for that, or 0.{_FROM_SIZE}"),
    _launches("patience", whole(1), "Stop after N epochs that do not improve.  [default: 3]"),
    _launches(
        "min_gain",
        NON_NEGATIVE,
        "An epoch improves only if its score beats the best by more than this.  "
        "[default: from the first score; 0 with --valid or --valid-share]",
    ),
    _launches("min_epochs", whole(1), "Do not stop early before N epochs."),
    _launches("refit", SWITCH, f"Then train for the best epochs again, on all rows.{_FROM_SIZE}"),
)
_TABLES = (
    _steers("consistency", values.CONSISTENCY, "asp, ssp:S, bsp, bsp:LAG or softsync:N."),
    Option("key_start", values.KEY, "Divide the keys from here among the servers, unmixed."),
    Option("key_end", values.KEY, "The end of that range, which is not in it."),
    _tunes("admit_after", whole(1), "Store a key only once it has been pushed N times.", 1),
    _steers("max_rows", whole(1, 2**48), "Keep at most N rows a table; the stalest make room."),
    _steers("expire_after", whole(1, 2**38, "STEPS"), "Drop a row this long after its last step."),
    Option("storage", values.choice("float32", "float16"), "Of a table's values.", "float32"),
    _several("filter", values.FILTERS, _FILTER_HELP),
)
RUN = (
    _launches("servers", values.SERVERS, "N ranks only serve, or all work and serve.", "auto"),
    _launches("server_memory", values.BYTES, "Of each, such as 8G.  [default: a share of a node]"),
    _launches("checkpoint_every", SECONDS, "[default: as often as takes 5% of the time]"),
    _steers("incremental", SWITCH, "Save only what has changed, but for the end.", False),
    _launches("keep_checkpoints", whole(1), "How many checkpoints to keep.", 2),
    _launches("time_limit", SECONDS, "Save and exit with 75 before then.  [default: Slurm's]"),
)
"""These are handed to ``mpips.run``, under their own names."""
CONFIG = _launches("config", FILE, "TOML file of `flag = value` lines; flags win over it.")
_QUIET = _launches("quiet", SWITCH, "Log only warnings.", False)
INIT_VECTORS = _launches("init_vectors", FILE, "Start from the vectors in a .vec or Parquet file.")


def format_option(formats: tuple[str, ...], help: str = "Format of the input.") -> Option:
    return _steers("format", values.choice(*formats), help + _FROM_TEXT)


def column_options(kind: type[Model]) -> tuple[Option, ...]:
    """Return those that are arguments of ``Columns``."""
    labels = _LABELS if kind.labelled else ()
    return (*labels, *COLUMN_KINDS, *_COLUMN_PAIRS) if kind.formats == FEATURES else ()


def options_of(kind: type[Model]) -> dict[str, Option]:
    """Return a command's options by name, in the order of its help: its own come first."""
    own = {it.name: it for it in (_several("data", DATA, "Files or globs."), *kind.options)}
    of_input = (*column_options(kind), format_option(kind.formats), *READING)
    shared = (*_TRAINING, *of_input, *_VALIDATION, *_TABLES, *RUN, CONFIG, _QUIET)
    return own | {option.name: option for option in shared if option.name not in own}
