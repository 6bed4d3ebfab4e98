"""The options that several commands share, and the ``Job`` that they add up to."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import mpips
from mpips.training._job import Job
from mpips.training._options import values
from mpips.training._options.option import Option, OptionError
from mpips.training._source import Source

if TYPE_CHECKING:
    from mpips.data import Columns

DATA = Option("data", values.DATA, "Files, folders or globs.", repeats=True)
CONFIG = Option("config", values.FILE, "TOML file of `flag = value` lines; flags win over it.")
SKIP_BAD_LINES = Option(
    "skip_bad_lines", values.SWITCH, "Count and skip unreadable lines instead of stopping.", False
)

COLUMNS = (
    Option("label", values.COLUMN, "The column to predict. It implies --format table."),
    Option("weight", values.COLUMN, "The column that says how much each row counts."),
    Option(
        "ignore",
        values.COLUMN,
        "Leave a column out. Like the next three, it may be repeated or comma-separated.",
        repeats=True,
    ),
    Option("categorical", values.COLUMN, "Read a column of numbers as categories.", repeats=True),
    Option("text", values.COLUMN, "Read a column as words and word pairs.", repeats=True),
    Option(
        "cross",
        values.CROSS,
        "Add a feature for each pair of values of two columns.",
        repeats=True,
    ),
)

VALIDATION = (
    Option(
        "valid",
        values.DATA,
        "Held-out data that decides when to stop and which epoch to keep; may be repeated.",
        repeats=True,
    ),
    Option(
        "valid_share",
        values.number(lambda share: 0 <= share < 1, "from 0 to below 1, such as 0.1"),
        "Set this share of the training rows aside for that; 0 sets none aside.  "
        "[default: from the data's size, if there is no --epochs]",
    ),
    Option(
        "patience",
        values.whole(1),
        "Stop after N epochs in a row that do not improve on the best.  [default: 3]",
    ),
)

INIT_VECTORS = Option(
    "init_vectors",
    values.FILE,
    "Start from the named vectors in a .vec or Parquet file, such as `mpips export` writes.",
)

ENDLESS = ("continue_from", "max_rows", "expire_after", "storage")

_JOB = (
    Option(
        "out",
        values.NEW_FOLDER,
        "Folder for the model and its reports. If it holds a run, that run resumes.  [required]",
    ),
    Option(
        "test",
        values.DATA,
        "Held-out data to score after each epoch; may be repeated. It never steers training.",
        repeats=True,
    ),
    Option(
        "epochs",
        values.whole(1),
        "Passes over the data, in all. Raise it to continue a finished run.",
    ),
    Option(
        "tol", values.NON_NEGATIVE, "Stop early once training is within this relative tolerance."
    ),
    Option("seed", values.whole(0, 2**63 - 1), "Seed.", 0),
    Option("init_from", values.FOLDER, "Start from the model of another run, and nothing else."),
    Option(
        "continue_from",
        values.NEW_FOLDER,
        "Go on from another run on new data, with its model, optimizer state and settings.",
    ),
    Option(
        "consistency",
        values.CONSISTENCY,
        "asp, ssp:S, bsp, bsp:LAG or softsync:N.  [default: what suits the solver]",
    ),
    Option(
        "servers",
        values.SERVERS,
        "N ranks only serve, or every rank both works and serves.",
        "auto",
    ),
    Option(
        "server_memory",
        values.BYTES,
        "Memory for each server's tables, such as 8G.  [default: a share of the node's]",
    ),
    Option(
        "key_start", values.KEY, "Divide the keys from here among the servers as they are, unmixed."
    ),
    Option("key_end", values.KEY, "The end of that range, which is not in it."),
    Option("admit_after", values.whole(1), "Store a key only once it has been pushed N times.", 1),
    Option(
        "max_rows",
        values.whole(1, 2**48),
        "Keep at most N rows in a table; those longest without an update make room.",
    ),
    Option(
        "expire_after",
        values.whole(1, 2**38, "STEPS"),
        "Drop a row after so many of a worker's steps without an update.",
    ),
    Option(
        "storage",
        values.choice("float32", "float16"),
        "float16 keeps a table's values in half the memory.  [default: float32]",
    ),
    Option(
        "filter",
        values.FILTERS,
        "Shrink traffic between nodes: keys, compress, fp16 or int8; may be repeated.",
        repeats=True,
    ),
    Option("checkpoint_every", values.SECONDS, "Time between checkpoints.", "10m"),
    Option("incremental", values.SWITCH, "Save only what has changed, but for the end.", False),
    Option("keep_checkpoints", values.whole(1), "How many checkpoints to keep.", 2),
    Option(
        "time_limit",
        values.SECONDS,
        "Save and exit with status 75 before this time.  [default: the Slurm job's]",
    ),
    CONFIG,
    Option("quiet", values.SWITCH, "Log only warnings.", False),
)


def format_option(formats: tuple[str, ...], help: str = "Format of the input.") -> Option:
    help += "  [default: from its name or first lines]"
    return Option("format", values.choice(*formats), help)


def job_options(**changes: dict[str, Any]) -> tuple[Option, ...]:
    """Return the options of every ``train`` command.

    A command that takes less changes an option's fields: ``admit_after={"hidden": True}``.
    """
    return tuple(replace(option, **changes.get(option.name, {})) for option in _JOB)


def refuse_endless(job: Job, reason: str) -> None:
    """Refuse the options of a model that is trained for ever, for a solver that cannot be."""
    for name in ENDLESS:
        if getattr(job, name):
            raise OptionError(f"{reason}; leave out --{name.replace('_', '-')}")


def take_job(given: dict[str, Any], has_columns: bool) -> Job:
    """Move the values of the shared options out of ``given``."""
    del given["config"]
    format, skip = given.pop("format"), given.pop("skip_bad_lines")
    for name in ("data", "test", "valid"):
        given[name] = Source.of(given.get(name, ()), format, skip)
    if not given["data"]:
        raise OptionError("there is no DATA to train on; name a file, a folder or a glob")
    if given["valid"] and given.get("valid_share") is not None:
        raise OptionError("--valid and --valid-share both name the validation rows; give one")
    if given.get("patience") and given.get("valid_share") == 0:
        raise OptionError("--patience needs validation rows, and --valid-share 0 leaves none")
    if given["data"].is_matrix and not has_columns:
        raise OptionError("a matrix is for linear and fm; give a table with named columns")
    if has_columns:
        roles = {option.name: given.pop(option.name) for option in COLUMNS}
        given["columns"], given["reads_features"] = _columns(roles, given["data"]), True
    for other in ("init_from", "init_vectors"):
        if given["continue_from"] and given.get(other):
            flag = f"--{other.replace('_', '-')}"
            raise OptionError(f"--continue-from and {flag} both say where to start; give one")
    given["storage"] = None if given["storage"] == "float32" else given["storage"]
    given["epochs"] = given["epochs"] or 0
    given["filters"] = sum(given.pop("filter"), ())
    given["key_range"] = _key_range(given.pop("key_start"), given.pop("key_end"))
    return Job(**{f.name: given.pop(f.name) for f in fields(Job) if f.name in given})


def _columns(roles: dict[str, Any], data: Source) -> "Columns | None":
    from mpips.data import Columns

    named, format = {role: columns for role, columns in roles.items() if columns}, data.format
    if data.is_matrix:
        if named or format:
            flag = f"--{next(iter(named), 'format')}"
            raise OptionError(f"{flag} is for files and tables, and (X, y) has no named columns")
        if not data.label:
            raise OptionError("a matrix has no labels; give (X, y)")
        return None
    if data.label:
        if named.get("label", data.label) != data.label:
            raise OptionError("(X, y) has its labels in y; leave out label=, or give one table")
        named["label"] = data.label
    if "label" not in named and (named or format == "table"):
        flag = f"--{next(iter(named))}" if named else "--format table"
        raise OptionError(f"{flag} needs --label COLUMN, the column to predict")
    if named and format not in (None, "table"):
        raise OptionError(f"--label reads a table with named columns, not --format {format}")
    return Columns(**named) if named else None


def _key_range(start: int | None, end: int | None) -> "mpips.KeyRange | None":
    if start is None and end is None:
        return None
    start, end = start or 0, 2**64 if end is None else end
    if start >= end:
        raise OptionError(f"--key-start {start} must be below --key-end {end}")
    return mpips.KeyRange(start, end)
