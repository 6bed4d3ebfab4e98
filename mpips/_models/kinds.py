"""The kinds of model that ``mpips train`` knows. Each is imported only when it is asked for."""

from pkgutil import resolve_name

from mpips.training import Model, OptionError

KINDS = {
    "linear": "mpips._models.linear.command:Linear",
    "fm": "mpips._models.fm.command:FM",
    "deep": "mpips._models.deep.command:Deep",
    "mf": "mpips._models.mf.command:MF",
    "graph": "mpips._models.graph.command:Graph",
    "lda": "mpips._models.lda.command:Lda",
}


def kind_of(given: str | type[Model]) -> type[Model]:
    """Return the built-in model of that name, or the user's own."""
    if isinstance(given, type) and issubclass(given, Model):
        if given.name in KINDS and given is not kind_of(given.name):
            raise OptionError(f"a built-in model is named {given.name!r}; give yours another name")
        return given
    if given not in KINDS:
        raise OptionError(
            f"{given!r} is no kind of model; choose from {', '.join(KINDS)}, "
            "or give a subclass of mpips.training.Model"
        )
    return resolve_name(KINDS[given])
