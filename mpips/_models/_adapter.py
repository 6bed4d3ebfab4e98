# type: ignore
"""Runs the models that are not yet written against ``mpips.training``. It goes with the last."""

import logging
from dataclasses import fields, replace
from pkgutil import resolve_name

import mpips
from mpips.training import Model, Option, Role
from mpips.training._command import options_of
from mpips.training._job import Job
from mpips.training._source import Source

_TUNES = {"l1", "l2", "lr", "factor_lr", "factor_l2", "min_count", "alpha", "penalty", "negatives"}
_STEERS = {"schedule", "kkt_filter", "vocab", "clocks", "likelihood_every"}
_ROLES = dict.fromkeys(_TUNES, Role.TUNES) | dict.fromkeys(_STEERS, Role.STEERS)
_ROLES["init_vectors"] = Role.LAUNCHES


def _old_plan(command, settings, **changes):
    given = vars(settings)
    job = {f.name: given[f.name] for f in fields(Job) if f.name in given}
    job |= {name: job[name] or Source() for name in ("data", "valid", "test")}
    job |= {"epochs": settings.epochs or 0, "filters": settings.filter}
    job["storage"] = None if settings.storage == "float32" else settings.storage
    if settings.key_end is not None:
        job["key_range"] = mpips.KeyRange(settings.key_start, settings.key_end)
    job["columns"] = True if given.get("label") else None
    shared = (
        set(options_of(Model)) - {"batch_size"} - ({"text"} if command.name == "lda" else set())
    )
    own = {
        o.name: given[o.name] for o in command.options if o.name not in {*shared, "init_vectors"}
    }
    if own.get("stop_words") and not settings.data:
        own["stop_words"] = None
    return command.plan(Job(**job | changes), **own)


class _Adapted(Model):
    @classmethod
    def format_for(cls, settings, earlier):
        return _old_plan(cls.command, settings).job.data.format

    def setup(self, run):
        sources = {"data": run.data, "test": run.test, "valid": run.given.valid}
        given = {"valid_share": run.given.valid_share, "epochs": run.epochs}
        job, kind, settings = _old_plan(self.command, self.settings, **sources, **given)
        if not kind.validates:
            job = replace(job, valid_share=self.settings.valid_share)
        run.choose(tol=job.tol)
        self.app = app = kind(run.ps, replace(job, **sources), settings)
        run.tables.update({table.name: table for table in app.tables})
        self.criterion, self.maximizes = app.criterion, app.maximizes
        if run.valid_rows:
            run.choose(min_gain=app.least_gain(run.valid_rows))

    def start(self, old):
        if old:
            self.app.warm_start(old.tables)
        if path := self.app.job.init_vectors:
            self.run.ps.barrier()
            self.app.start_from_vectors(path)

    def reset(self):
        self.app.restart()

    def steps(self, epoch):
        if self.app.batch_size:
            self.run.batches(epoch, self.app.batch_size)
            self.app.dataset = self.run._dataset
        for step in self.app.steps(epoch):
            self.run.training.skipped_lines = self.app.skipped_lines()
            yield step

    def end_epoch(self, epoch, rows, loss):
        metrics = self.app.end_epoch(epoch, rows, loss)
        if self.app.name == "mf" and metrics.get("constant") == 0:
            del metrics["constant"]
            if not epoch and not self.run.ps.rank:
                logging.getLogger("mpips").warning(self.app.all_equal.format(data=self.run.data))
        self.tests_epoch = self.app.is_tested(epoch)
        if self.app.monitor == "objective":
            metrics["converged"] = self.app.converged(None, metrics, 0)
        return metrics

    def summary(self):
        chosen = self.app.chosen_settings().items()
        self.run.choose(**{n: v for n, v in chosen if n not in ("count_power", "loss")})
        return self.app.summary()

    def knows(self, keys):
        return self.tables["weights"].contains(keys) | (self.settings.solver == "darlin")

    def state_dict(self):
        return self.app.state_dict()

    def open(self, stored):
        self.folder = stored.folder
        self.scorer = resolve_name(self.scorer_name)(stored.tables, stored.given, stored.state)
        self.classes, self.vector_tables = self.scorer.classes, self.scorer.vector_tables
        self.vectors = self.scorer.vectors

    def evaluate(self, source, ps=None):
        return self.app.score(source) if ps else self.scorer.evaluate(source)

    def predictions(self, source, part):
        return self.scorer.predict(source, part)

    def report(self, summary):
        if "top_words" in summary and not (self.folder / "summary.json").exists():
            summary |= self.old_kind.named(summary, self.folder)
        return self.command.report(Job(Source(), self.folder), summary)


def _adapted(home, scorer):
    command = resolve_name(f"mpips._models.{home}")
    shared = set(options_of(Model)) - ({"text"} if command.name == "lda" else set())

    class Kind(Model):
        __doc__ = f"{command.help}\n\n    Example:\n      {command.example}"
        name = command.name
        formats = Model.formats if "libsvm" in command.formats else command.formats
        options = tuple(
            Option(o.name, o.value, o.help, o.default, _ROLES.get(o.name, Role.DEFINES), o.repeats)
            for o in command.options
            if o.name not in shared
        )

        @classmethod
        def upgrade(cls, given, chosen, state):
            if "words" not in state and given.get("loss") == "logistic":
                given["loss"] = None
            if given.pop("loss_is_given", True) is False:
                given["loss"] = None

        @classmethod
        def variant(cls, settings):
            kind = _old_plan(command, settings).kind
            taken = "default_epochs", "validates", "resumes_mid_epoch"
            members = {name: getattr(kind, name) for name in taken}
            members["unsupported"] = dict.fromkeys(
                ("valid", "valid_share", "continue_from") * (kind.monitor == "objective"),
                "darlin goes on to the optimum",
            )
            members |= {"command": command, "old_kind": kind}
            return type(
                "Adapted", (_Adapted,), members | {"scorer_name": f"mpips._models.{scorer}"}
            )

    return Kind


_HOMES = {
    "MF": ("mf.command:MF", "mf.model:open_factors"),
    "Graph": ("graph.command:COMMAND", "graph.model:Model"),
    "LDA": ("lda.command:COMMAND", "lda.model:Model"),
}


def __getattr__(name):
    if name not in _HOMES:
        raise AttributeError(name)
    globals()[name] = _adapted(*_HOMES[name])
    return globals()[name]
