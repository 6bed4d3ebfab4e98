"""The options that every model's ``train`` command has."""

from mpips.training import values
from mpips.training._option import Option, Role

_TUNES, _STEERS, _LAUNCHES = Role.TUNES, Role.STEERS, Role.LAUNCHES


def _columns(name: str, help: str, value: values.Value = values.COLUMN) -> Option:
    return Option(name, value, help, repeats=True)


def _inputs(name: str, help: str) -> Option:
    return Option(name, values.DATA, help, role=_LAUNCHES, repeats=True)


def format_option(formats: tuple[str, ...], help: str = "Format of the input.") -> Option:
    help += "  [default: from its name or first lines]"
    return Option("format", values.choice(*formats), help, role=_STEERS)


INPUTS = ("data", "valid", "test")
DATA = _inputs("data", "Files, folders or globs.")

LABELS = (
    Option("label", values.COLUMN, "The column to predict. It implies --format table."),
    Option("weight", values.COLUMN, "The column that says how much each row counts."),
)

COLUMNS = (
    _columns("ignore", "Leave a column out. It may be repeated or comma-separated, as the next."),
    _columns("categorical", "Read a column of numbers as categories."),
    _columns("numeric", "Read a column of whole numbers as amounts alone, and not also as ids."),
    _columns("text", "Read a column as words and word pairs."),
    _columns(
        "list",
        "Read a column as lists of ids, by default divided by |.",
        values.Value("COLUMN[:SEPARATOR]", str),
    ),
    _columns("same_ids", "Give the ids of two columns the same keys.", values.CROSS),
    _columns("cross", "Add a feature for each pair of values of two columns.", values.CROSS),
)

COLUMN_KINDS = ("ignore", "categorical", "numeric", "text", "list")
"""A continued run may add to these, for columns that its model has no keys of."""

READING = (
    Option(
        "separator",
        values.Value("TEXT", str),
        "What divides the cells of text, such as ; or tab.  [default: from the first lines]",
        role=_TUNES,
    ),
    Option(
        "header",
        values.SWITCH,
        "Whether the first row names the columns.  [default: from the first lines]",
        role=_TUNES,
    ),
    Option(
        "encoding",
        values.from_text("NAME", str),
        "Of text files, such as cp1252.  [default: UTF-8]",
        role=_TUNES,
    ),
    Option(
        "skip_bad_lines",
        values.SWITCH,
        "Count and skip unreadable lines instead of stopping.",
        False,
        _STEERS,
    ),
)

VALIDATION = (
    _inputs(
        "valid", "Held-out data that decides when to stop, and the best epoch; may be repeated."
    ),
    Option(
        "valid_share",
        values.number(lambda share: 0 <= share < 1, "from 0 to below 1, such as 0.1"),
        "Set this share of the training rows aside for that; 0 sets none aside.  "
        "[default: from the data's size, if there is no --epochs]",
        role=_LAUNCHES,
    ),
    Option(
        "patience",
        values.whole(1),
        "Stop after N epochs in a row that do not improve on the best.  [default: 3]",
        role=_LAUNCHES,
    ),
    Option(
        "min_gain",
        values.NON_NEGATIVE,
        "An epoch improves only if its score is better by more than this.  "
        "[default: from the first score; 0 with --valid or --valid-share]",
        role=_LAUNCHES,
    ),
    Option("min_epochs", values.whole(1), "Do not stop early before N epochs.", role=_LAUNCHES),
    Option(
        "refit",
        values.SWITCH,
        "Once the best epoch is known, start again and train that long on all rows.  "
        "[default: if mpips has set over 4% of them aside]",
        role=_LAUNCHES,
    ),
)

INIT_VECTORS = Option(
    "init_vectors",
    values.FILE,
    "Start from the named vectors in a .vec or Parquet file, such as `mpips export` writes.",
    role=_LAUNCHES,
)

CONFIG = Option(
    "config", values.FILE, "TOML file of `flag = value` lines; flags win over it.", role=_LAUNCHES
)

TRAINING = (
    Option(
        "out",
        values.NEW_FOLDER,
        "Folder for the model and its reports. If it holds a run, that run resumes.  [required]",
        role=_LAUNCHES,
    ),
    _inputs("test", "Held-out data to score; may be repeated. It never steers training."),
    Option(
        "epochs",
        values.whole(1),
        "Passes over the data, in all. Raise it to continue a finished run.",
        role=_STEERS,
    ),
    Option(
        "tol",
        values.NON_NEGATIVE,
        "Stop early once training is within this relative tolerance.",
        role=_STEERS,
    ),
    Option(
        "batch_size",
        values.whole(1, 2**24),
        "Rows in a worker's step.  [default: from the data's size]",
        role=_TUNES,
    ),
    Option("seed", values.whole(0, 2**63 - 1), "Seed.", 0),
    Option(
        "init_from",
        values.FOLDER,
        "Start from the model of another run, and nothing else.",
        role=_LAUNCHES,
    ),
    Option(
        "continue_from",
        values.NEW_FOLDER,
        "Go on from another run on new data, with its model, optimizer state and settings.",
        role=_LAUNCHES,
    ),
)

TABLES = (
    Option(
        "consistency",
        values.CONSISTENCY,
        "asp, ssp:S, bsp, bsp:LAG or softsync:N.  [default: what suits the solver]",
        role=_STEERS,
    ),
    Option(
        "key_start", values.KEY, "Divide the keys from here among the servers as they are, unmixed."
    ),
    Option("key_end", values.KEY, "The end of that range, which is not in it."),
    Option(
        "admit_after",
        values.whole(1),
        "Store a key only once it has been pushed N times.",
        1,
        _TUNES,
    ),
    Option(
        "max_rows",
        values.whole(1, 2**48),
        "Keep at most N rows in a table; those longest without an update make room.",
        role=_STEERS,
    ),
    Option(
        "expire_after",
        values.whole(1, 2**38, "STEPS"),
        "Drop a row after so many of a worker's steps without an update.",
        role=_STEERS,
    ),
    Option(
        "storage",
        values.choice("float32", "float16"),
        "float16 keeps a table's values in half the memory.",
        "float32",
    ),
    Option(
        "filter",
        values.FILTERS,
        "Shrink traffic between nodes: keys, compress, fp16 or int8; may be repeated.",
        role=_LAUNCHES,
        repeats=True,
    ),
)

RUN = (
    Option(
        "servers",
        values.SERVERS,
        "N ranks only serve, or every rank both works and serves.",
        "auto",
        _LAUNCHES,
    ),
    Option(
        "server_memory",
        values.BYTES,
        "Memory for each server's tables, such as 8G.  [default: a share of the node's]",
        role=_LAUNCHES,
    ),
    Option(
        "checkpoint_every",
        values.SECONDS,
        "Time between checkpoints.  [default: as often as takes at most 5% of the time]",
        role=_LAUNCHES,
    ),
    Option(
        "incremental", values.SWITCH, "Save only what has changed, but for the end.", False, _STEERS
    ),
    Option("keep_checkpoints", values.whole(1), "How many checkpoints to keep.", 2, _LAUNCHES),
    Option(
        "time_limit",
        values.SECONDS,
        "Save and exit with status 75 before this time.  [default: the Slurm job's]",
        role=_LAUNCHES,
    ),
)
"""These are handed to ``mpips.run``, under their own names."""

QUIET = Option("quiet", values.SWITCH, "Log only warnings.", False, _LAUNCHES)
