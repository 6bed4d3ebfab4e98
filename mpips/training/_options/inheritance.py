"""``--continue-from``: the options that a run takes over from the one that it continues."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mpips.errors import CheckpointError
from mpips.training._options.common import COLUMNS
from mpips.training._options.option import Option, OptionError

# These decide what the stored numbers mean.
_FIXED = {
    *(role.name for role in COLUMNS),
    *("loss", "positive", "bias", "solver", "rank", "implicit", "model", "dim"),
    *("seed", "key_start", "key_end", "storage"),
}
_VALIDATION = {"valid", "valid_share", "patience"}


class Inherited(NamedTuple):
    options: dict[str, Any]
    overrides: tuple[str, ...] = ()
    found_epochs: int | None = None


def inherit(kind: str, options: Sequence[Option], given: Mapping[str, Any]) -> Inherited:
    """Return the options ``given`` over those of the old run, and words for each that differs."""
    folder = Path(str(given["continue_from"]))
    position, state = _record(folder, given.get("out"))
    if position.application != kind:
        raise OptionError(f"{folder} is a run of `mpips train {position.application}`, not {kind}")
    old = position.settings | position.options
    found = None
    if not (old.get("epochs") or given.keys() & {"epochs", *_VALIDATION}):
        # A day's data is trained on in full, for as long as the last validated run found best.
        found = old.get("found_epochs") or position.epochs_done
        found = position.validation.best_epoch if position.validation else found
        found = old["epochs"] = found or None
    merged, changes = dict(given), []
    for option in options:
        name, before = option.name, old.get(option.name)
        if name not in given:
            merged |= {} if before is None else {name: before}
            continue
        if not (name in old or name in _FIXED):
            continue
        now = option.parse(given[name])
        if name == "format" and position.format:
            # Each format makes its keys in its own way. The old one may have been detected.
            _require_unchanged(option, now, {name: position.format}, state, folder)
        elif now == option.parse(before):
            continue
        elif name in _FIXED:
            _require_unchanged(option, now, old, state, folder)
            merged[name] = before
        else:
            was = "unset" if before is None else before
            changes.append(f"{option.flag} is {given[name]}, and was {was}")
    return Inherited(merged, tuple(changes), found)


def _require_unchanged(
    option: Option, now: Any, old: dict[str, Any], state: dict[str, Any], folder: Path
) -> None:
    """Refuse ``now``, unless it is the old value in another spelling, or what the data chose."""
    before = old.get(option.name)
    if option in COLUMNS:
        from mpips.data import Columns
        from mpips.training._records import plain

        roles = {"label": old.get("label") or "label", option.name: now}
        now = plain(getattr(Columns(**roles), option.name))
    before = state.get(option.name, before) if option.name in ("loss", "model") else before
    if now != before and (option.name, now, before) != ("storage", "float32", None):
        raise OptionError(
            f"{option.flag} cannot change in a continued run, and was "
            f"{'unset' if before in (None, []) else before} in {folder}; leave it out, "
            "or start from that model with --init-from"
        )


def _record(folder: Path, out: Any) -> tuple[Any, dict[str, Any]]:
    """Return the old run's ``Position`` and its application's state."""
    from mpips._answers.saved import run_record
    from mpips._checkpoint import load
    from mpips.training._position import Position

    try:
        state = load(folder).states[0]
    except CheckpointError:
        # A run that has saved once no longer needs the old one, which may have been deleted.
        if folder.exists() or out is None or not any(Path(str(out)).glob("step-*")):
            raise
        state = load(str(out)).states[0]
    return Position.of(run_record(state, folder)), state["app"]
