"""Which options go together. Every combination that no rule refuses must take effect.

A rule is written in terms. An option that was given is the term `--keep`, and with its value also `--keep 5`.
An argument that only Python has is its name in backticks. The other terms are the facts below.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import get_args

from dropneck.model.heads import ClassMetric, RegressionMetric
from dropneck.train_options import TrainOptions

# Facts about the data. The rules are applied again as soon as it is open.
TABLE, ARRAY, EMBEDDED = "a table", "an array", "a column of texts or of pictures"
JOINED = "a text, a picture or a vector beside other inputs"
"""Joined data is also a `TABLE`. With --text or --picture, this is known before the data is opened."""
# Facts about the run.
NO_REPORT, SWEEP = "no report", "a sweep"
UNSCORED = "no scores"
"""No row is held out, because the caller scores the model itself, as a search in scikit-learn does."""
# Facts about the model of --like.
OLD_SELECTS, OLD_WITHOUT_TEXT = "a --like model that selects", "a --like model that takes no text"
OLD_WITHOUT_PICTURES = "a --like model that takes no picture"
OLD_WITHOUT_WINDOWS = "a --like model that takes no windows"
NEW_PROMPTS = "prompts other than the --like model's"

DEFAULT_MODES = {TABLE: "select", ARRAY: "compress", EMBEDDED: "compress"}

Terms = tuple[str, ...]


@dataclass(frozen=True)
class Conflict:
    """Any of `first` is refused together with any of `second`. The message names them as {0} and {1}."""

    first: Terms
    second: Terms
    message: str
    when: Terms = ()
    """If there are any, the rule holds only together with one of these."""
    unless: Terms = ()
    only_if: Callable[[TrainOptions], bool] = lambda options: True

    def broken_by(self, terms: Collection[str], options: TrainOptions) -> Terms:
        first, second = among(self.first, terms), among(self.second, terms)
        applies = (not self.when or among(self.when, terms)) and not among(self.unless, terms)
        return (first[0], second[0]) if first and second and applies and self.only_if(options) else ()


@dataclass(frozen=True)
class Need:
    """Any of `first` is refused without one of `needed`. The message names it as {0}."""

    first: Terms
    needed: Terms
    message: str

    def broken_by(self, terms: Collection[str], options: TrainOptions) -> Terms:
        return () if among(self.needed, terms) else among(self.first, terms)[:1]


def among(wanted: Terms, terms: Collection[str]) -> Terms:
    return tuple(term for term in wanted if term in terms)


_SIMILARITY = ("--task similarity",)
EMBEDDING = ("--text", "--picture")
_LABELS = ("--labels", "`y`")
_THRESHOLDS = ("--min-recall", "--min-precision")
_CLASS_METRICS = tuple(f"--metric {name}" for name in get_args(ClassMetric))
_REGRESSION_METRICS = tuple(f"--metric {name}" for name in get_args(RegressionMetric))

_COLUMN_BUDGETS = ("--keep", "--max-cost")
_SIZES = (*_COLUMN_BUDGETS, "--bytes")
_BUDGETS = (*_SIZES, "--beta", "--like")
COLUMN_OPTIONS = (*_COLUMN_BUDGETS, "--require", "--together", "--cost")
SELECTING = (*COLUMN_OPTIONS, "--mode select")

_CODEBOOK = ("--bottleneck codebook",)
_NOISY_BOTTLENECKS = ("--bottleneck gaussian", "--bottleneck categorical")
NOT_FOR_CODEBOOKS = ("--beta", "--bits", "`extractor`")
# A code of the first kind may be made of selected columns, and one of the second kind may not.
_CODE_OF_ANY_COLUMNS = ("--encoder-kb", "--bytes", "--bits", *_NOISY_BOTTLENECKS)
_CODE_OF_WHOLE_ROWS = (*_CODEBOOK, *_SIMILARITY, "`extractor`", "--mode compress")
COMPRESSING = (*_CODE_OF_ANY_COLUMNS, *_CODE_OF_WHOLE_ROWS, *EMBEDDING, "--window")

_ABOUT_THE_ENCODER = (
    *("--beta", "--tolerance", "--bottleneck", "--distance", "--ignore", "--columns", "--like", "`freeze`"),
    *("--embedder", "--prompt", "--query-prompt", "--speedup", "--window", "--step", "--series"),
)

_CHOOSE_ONE = "{0} selects columns, and {1} compresses; choose one"

RULES: tuple[Conflict | Need, ...] = (
    # Extending and retraining
    Conflict(
        ("--extend",),
        (*_ABOUT_THE_ENCODER, *COMPRESSING, *SELECTING, SWEEP),
        "{0} keeps that model's inputs and code and fits only a head, so it takes no {1}",
    ),
    Conflict(
        ("--like",),
        (*COLUMN_OPTIONS, "--ignore", "--columns"),
        "{0} keeps that model's columns, so it takes no {1}",
    ),
    Conflict((OLD_SELECTS,), ("--beta",), "--like keeps that model's columns, so it takes no {1}"),
    Conflict((OLD_WITHOUT_TEXT,), ("--text",), "the --like model takes no text, so leave out {1} or --like"),
    Conflict(
        (OLD_WITHOUT_PICTURES,),
        ("--picture",),
        "the --like model takes no picture, so leave out {1} or --like",
    ),
    Conflict(
        (NEW_PROMPTS,),
        ("--prompt", "--query-prompt"),
        "--like keeps that model's embedder with its prompts, so it takes no {1}; name --embedder to change "
        "them",
        unless=("--embedder",),
    ),
    # What to predict
    Conflict(("--labels",), ("`y`",), "{0} and {1} both give the labels; give one"),
    Conflict(
        (*_LABELS, "--weight", "--metric", "--positive", *_THRESHOLDS, "--abstain", "--encoder-kb"),
        _SIMILARITY,
        "{0} is for a target, and {1} has none",
    ),
    Conflict(
        ("--target",),
        _SIMILARITY,
        "{1} predicts nothing, so {0} would only keep a table's column out of the inputs, and the input is "
        "no table; leave out one of them",
        when=(*EMBEDDING, ARRAY),
    ),
    Conflict(("--min-recall",), ("--min-precision",), "one threshold holds either {0} or {1}; give one"),
    # With --kind, one of several targets may have another task.
    Conflict(
        ("--positive", *_THRESHOLDS, "--abstain", *_CLASS_METRICS),
        ("--task regress",),
        "{0} is for classes, and {1} predicts a number",
        unless=("--kind",),
    ),
    Conflict(
        _REGRESSION_METRICS,
        ("--task classify",),
        "{0} is for a number, and {1} predicts classes",
        unless=("--kind",),
    ),
    Conflict(
        ("--positive", *_THRESHOLDS, "--abstain", *_CLASS_METRICS, *_REGRESSION_METRICS),
        ("--task multilabel",),
        "{1} sets a threshold for each label by its F1, and takes no {0}",
        unless=("--kind",),
    ),
    # The budget
    Conflict(("--beta",), _SIZES, "give one budget, either {0} or {1}"),
    Conflict(
        ("--beta",), ("--cost",), "{0} prices a column by its entropy; with {1}, give --max-cost or no budget"
    ),
    Conflict(
        ("--tolerance",),
        _BUDGETS,
        "{1} sets the size, so {0} would only bear on the report's verdict, and no report is written",
        when=(NO_REPORT,),
    ),
    Conflict(
        ("--tolerance",),
        _BUDGETS,
        "{1} sets the size, and the verdict of --task similarity has a fixed bar, so {0} would do nothing",
        when=_SIMILARITY,
        unless=(SWEEP,),
    ),
    Conflict(
        ("--require",),
        ("--keep",),
        "{0} names more columns than {1} allows",
        only_if=lambda options: len(set(options.require)) > (options.keep or 0),
    ),
    Conflict(
        ("--window",),
        (*EMBEDDING, *_SIMILARITY, *_CODEBOOK, *_NOISY_BOTTLENECKS, "--beta", "--mode select", "`extractor`"),
        "{0} learns an integer encoder of a sensor's channels for a target, so it takes no {1}",
    ),
    Conflict(
        (OLD_WITHOUT_WINDOWS,), ("--window",), "the --like model takes no windows, so leave out {1} or --like"
    ),
    Conflict(
        ("--together", "--cost"),
        ("--window",),
        "with {1}, {0} needs --keep or --max-cost",
        unless=_COLUMN_BUDGETS,
    ),
    # Selecting or compressing. Only a budget for each does both.
    Conflict(
        SELECTING,
        EMBEDDING,
        "{0} selects columns, and {1} reads only one; give --bytes, or add --columns",
        unless=(JOINED,),
    ),
    Conflict(
        (*_SIMILARITY, "`extractor`", "--encoder-kb"),
        (JOINED,),
        "{0} is for a table, one vector, one text or one picture, and not for several that --columns, --text "
        "or --picture put side by side",
    ),
    Conflict(SELECTING, _CODE_OF_WHOLE_ROWS, _CHOOSE_ONE),
    Conflict(("--mode select",), _CODE_OF_ANY_COLUMNS, _CHOOSE_ONE),
    Conflict(
        _COLUMN_BUDGETS,
        _CODE_OF_ANY_COLUMNS,
        _CHOOSE_ONE + ", or add --bytes",
        unless=("--bytes", "--window"),
    ),
    Conflict(("--together", "--cost"), _CODE_OF_ANY_COLUMNS, _CHOOSE_ONE, unless=_COLUMN_BUDGETS),
    Conflict(
        ("--require",),
        _CODE_OF_ANY_COLUMNS,
        _CHOOSE_ONE,
        unless=(*_COLUMN_BUDGETS, "--encoder-kb", "--window"),
    ),
    # The kind of code
    Conflict(_CODEBOOK, ("--beta",), "{0} takes --bytes or --tolerance, not {1}"),
    Conflict(_CODEBOOK, ("--bits",), "{0} has no depth in bits, so {1} needs --bottleneck drop"),
    Conflict(_CODEBOOK, ("`extractor`",), "{0} rebuilds the row itself, so it takes no {1}"),
    Conflict(
        ("--distance",),
        (*NOT_FOR_CODEBOOKS, "--bottleneck drop", *_NOISY_BOTTLENECKS),
        "{0} is for the codebook bottleneck, which {1} rules out",
    ),
    Conflict(
        ("--distance cosine", "--distance dot"),
        (TABLE,),
        "{0} is for vectors, and a table's rows are compared by l2 between scaled columns; give the vectors "
        "as an array, or as one column of lists",
    ),
    Conflict(("--encoder-kb",), _NOISY_BOTTLENECKS, "{0} prunes with --bottleneck drop, and takes no {1}"),
    Conflict(("--encoder-kb",), ("`extractor`",), "{0} builds an encoder of its own, so it takes no {1}"),
    Conflict(("--encoder-kb",), EMBEDDING, "{0} is for a device, with no room for the embedder of {1}"),
    # The split
    Conflict(
        ("--order-by",),
        ("--test",),
        "{1} gives the test rows, and training with an embedder or for similarity has no use for {0}",
        when=(*_SIMILARITY, *EMBEDDING),
        unless=(JOINED,),
    ),
    # Options that only work with another. These come last, so that a conflict is named before a remedy.
    Need(("--prompt", "--query-prompt"), ("--text",), "{0} needs --text, the column to embed"),
    Need(("--embedder", "--speedup"), EMBEDDING, "{0} needs --text or --picture, the column to embed"),
    Need(
        (*_CODEBOOK, "--distance", "--query-prompt"),
        _SIMILARITY,
        "{0} is for search, so it needs --task similarity",
    ),
    Need(("--step", "--series"), ("--window",), "{0} needs --window, the number of samples in a window"),
    Need(("--encoder-kb",), ("--bytes",), "{0} needs --bytes, the size of the code that the encoder makes"),
    Need(("`freeze`",), ("`extractor`",), "{0} needs an `extractor`, whose weights it leaves as they are"),
)
