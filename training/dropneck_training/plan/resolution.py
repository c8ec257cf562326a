"""From what the user asked for to a `Plan`: add the options of --like, apply the rules, fill in defaults."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ConfigDict, JsonValue

from dropneck.cores import MAX_THREADS, usable_cores
from dropneck.errors import OptionError
from dropneck.model import Runtime
from dropneck.train_options import PATH_OPTIONS, TrainOptions, flag
from dropneck_training.plan import rules
from dropneck_training.plan.like import facts_about, repeated_options

# These options of the --like model say what it is for, so a conflict with one of them is an error.
_NEVER_DROPPED = {"target", "task", "text", "picture", "window"}


@dataclass(frozen=True, eq=False)
class Request:
    """What a plan is resolved from."""

    typed: Mapping[str, Any]
    inherited: Mapping[str, Any]
    """The options of the --like model that were not typed again."""
    arguments: Mapping[str, Any]
    """Python's `y`, `test`, `extractor` and `freeze`."""
    old: Runtime | None
    facts: frozenset[str]
    base: Runtime | None = None


class Plan(TrainOptions):
    """The options of one training, which obey the rules and have their defaults filled in.

    `mode` is `None` only while it depends on data that is not open yet.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    y: Any = None
    """The labels that come apart from the rows: Python's `y`, or the file of --labels."""
    test: Any = None
    """A path, rows, or a pair of rows and labels."""
    extractor: Any = None
    """The user's own torch module."""
    freeze: bool = False
    request: Request

    @property
    def old(self) -> Runtime | None:
        """The model of --like."""
        return self.request.old

    @property
    def base(self) -> Runtime | None:
        """The model of --extend."""
        return self.request.base

    @property
    def earlier(self) -> Runtime | None:
        """The model of --like or --extend, whose clients the new one may inherit."""
        return self.old or self.base

    @property
    def facts(self) -> frozenset[str]:
        return self.request.facts

    @property
    def listed_columns(self) -> Sequence[str]:
        """The columns that --columns names. `--columns all` names none."""
        return () if [name.casefold() for name in self.columns] == ["all"] else self.columns

    @property
    def joins_inputs(self) -> bool:
        return rules.JOINED in self.facts or _has_embedded_beside(self)

    @property
    def chooses_columns(self) -> bool:
        """Whether column selection is a step of its own. A window encoder selects its own channels."""
        return not (self.extend or self.window) and (
            self.mode == "select" or bool(self.keep or self.max_cost)
        )

    @property
    def makes_code(self) -> bool:
        return self.mode == "compress"

    @property
    def writes_report(self) -> bool:
        return rules.NO_REPORT not in self.facts

    def was_typed(self, name: str) -> bool:
        """Whether the option is the user's own, and not one of the --like model's."""
        return name in self.request.typed

    def knowing(self, *facts: str) -> "Plan":
        """The same request, checked and resolved with what has been learned of the data."""
        return _resolve(replace(self.request, facts=self.facts.union(facts)))

    def stored(self) -> dict[str, JsonValue]:
        """The options for the manifest. A model folder travels, so it holds no path of this machine."""
        names = TrainOptions.model_fields.keys() - {*PATH_OPTIONS, "embedder"}
        return self.model_dump(mode="json", include=names, exclude_none=True)


def make_plan(
    *facts: str, y: Any = None, test: Any = None, extractor: Any = None, freeze: bool = False, **options: Any
) -> Plan:
    """Check and resolve the fields of `TrainOptions`. `facts` about the run are defined in `rules`."""
    base = options.get("extend")
    if isinstance(base, Runtime):  # Python may give a loaded model in place of its folder
        options["extend"] = base.name
    typed = TrainOptions.of(options)
    if typed.extend and not isinstance(base, Runtime):
        base = Runtime.load(typed.extend, threads=min(usable_cores(), MAX_THREADS))
    old, inherited = None, {}
    if typed.like:
        old = Runtime.load(typed.like)
        if old.manifest.is_imported:
            raise OptionError("the --like model was imported, so it has no training to repeat; try --extend")
        repeated = repeated_options(old.manifest, typed, has_labels=y is not None or typed.labels is not None)
        inherited = {name: value for name, value in repeated.items() if name not in options}
        facts = (*facts, *facts_about(old.manifest, typed))
    arguments = {"y": y, "test": test, "extractor": extractor, "freeze": freeze}
    return _resolve(Request(options, inherited, arguments, old, frozenset(facts), base))


def _resolve(request: Request) -> Plan:
    """Apply the rules and fill in defaults. An inherited option that breaks a rule is dropped."""
    options = TrainOptions.of({**request.inherited, **request.typed})
    terms = _terms(request, options)
    for rule in rules.RULES:
        if not (broken := rule.broken_by(terms, options)):
            continue
        for name in map(terms.get, broken):
            if name in request.inherited and name not in _NEVER_DROPPED:
                others = {other: value for other, value in request.inherited.items() if other != name}
                return _resolve(replace(request, inherited=others))
        raise OptionError(rule.message.format(*broken))
    arguments = dict(request.arguments)
    if arguments["y"] is None:
        arguments["y"] = options.labels
    defaults: dict[str, Any] = {"mode": _mode(terms), "bottleneck": _bottleneck(options, terms)}
    return Plan.model_construct(**dict(options) | arguments | defaults, request=request)


def _terms(request: Request, options: TrainOptions) -> dict[str, str | None]:
    """The terms of `rules` that hold, each with the name of the option that it comes from."""
    terms: dict[str, str | None] = dict.fromkeys(request.facts)
    for name in options.model_fields_set:
        value = getattr(options, name)
        # Inherited costs and groups only price the old model's columns. They ask for no selection.
        is_moot = name in request.inherited and flag(name) in rules.COLUMN_OPTIONS
        if _is_given(value) and not is_moot:
            terms[flag(name)] = terms[f"{flag(name)} {value}"] = name
    if _has_embedded_beside(options):
        terms[rules.JOINED] = None
    for name, value in request.arguments.items():
        if _is_given(value):
            terms[flag(name) if name in TrainOptions.model_fields else f"`{name}`"] = name
    return terms


def _has_embedded_beside(options: TrainOptions) -> bool:
    return len(set(options.embedded)) > 1 or bool(options.embedded and options.columns)


def _is_given(value: Any) -> bool:
    is_empty = isinstance(value, tuple) and not value
    return value is not None and value is not False and not is_empty


def _mode(terms: Collection[str]) -> str | None:
    """The mode that the options imply, or else the input's default. Doing both counts as `compress`."""
    held = set(terms) - (set(rules.EMBEDDING) if rules.JOINED in terms else set())
    if held.intersection(rules.COMPRESSING):
        return "compress"
    if held.intersection(rules.SELECTING) or "--extend" in held:  # new heads are fitted as a select model's
        return "select"
    return next((mode for fact, mode in rules.DEFAULT_MODES.items() if fact in held), None)


def _bottleneck(options: TrainOptions, terms: Iterable[str]) -> str:
    if "bottleneck" in options.model_fields_set or options.task != "similarity":
        return options.bottleneck
    return "drop" if set(terms).intersection(rules.NOT_FOR_CODEBOOKS) else "codebook"
