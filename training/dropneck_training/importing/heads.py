"""What the outputs of an imported decoder mean, and the sample's labels for them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask
from dropneck.errors import OptionError
from dropneck.evaluation.scores import read_target
from dropneck.io import counted
from dropneck.io.field import Field
from dropneck.model.answers import Label
from dropneck.model.heads import ClassificationHead, Head, RegressionHead
from dropneck.train_options import ImportOptions
from dropneck_training.data.targets import positive_class
from dropneck_training.graphs.builder import Builder

_LINEAR = "Gemm", "MatMul", "Add", "Conv"


class Heads(NamedTuple):
    heads: tuple[Head, ...]
    y: Floats
    """(rows, heads), with NaN where the sample has no label."""
    width: int
    """The width of the decoder's output."""
    gives_logits: bool = False

    @property
    def is_labelled(self) -> Mask:
        return np.asarray(~np.isnan(self.y).all(axis=1))

    def emit(self, graph: Builder, x: str) -> str:
        """The decoder's output as probabilities or amounts."""
        if self.gives_logits:
            x = graph.op("Softmax", x, axis=1) if self.width > 1 else graph.op("Sigmoid", x)
        return (
            graph.op("Concat", graph.op("Sub", 1.0, x), x, axis=1) if self.width < self.heads[0].width else x
        )


def heads_for(
    outputs: NDArray[np.float32], last_operator: str, labels: Sequence[Field | None], options: ImportOptions
) -> Heads:
    """Infer the heads from the decoder's `outputs` for the sample, its last operator and the options."""
    width, names = outputs.shape[1], options.target or (labels[0].name if labels[0] else "y",)
    if last_operator in ("ArgMax", "ArgMin"):
        raise OptionError("the decoder gives a class's number; export it without its argmax")
    if options.classes or len(names) < width:
        return _classifier(outputs, last_operator, names, labels[0], options.classes)
    if len(set(names)) != width:
        raise OptionError(f"the decoder has {counted(width, 'output')}; give each one --target of its own")
    heads = tuple(
        RegressionHead(name=name, output="prediction" + (f"_{at}" if width > 1 else ""))
        for at, name in enumerate(names)
    )
    if width == 1 and labels[0] and len(set(labels[0].labels().tolist()) - {None}) == 2:
        raise OptionError(
            f"{names[0]!r} has two values; name them with --classes, the decoder's own one last"
        )
    unknown = np.full(len(outputs), np.nan)
    y = [read_target(field, head) if field else unknown for field, head in zip(labels, heads, strict=True)]
    return Heads(heads, np.column_stack(y), width)


def _classifier(
    outputs: NDArray[np.float32],
    last_operator: str,
    names: Sequence[str],
    labels: Field | None,
    classes: tuple[Label, ...],
) -> Heads:
    width = outputs.shape[1]
    if len(names) > 1 or (width > 1 and last_operator == "Sigmoid"):
        raise OptionError(
            f"the decoder's {counted(width, 'output')} must be the classes of one target, or else each an "
            "amount with a --target of its own and no --classes"
        )
    if classes and not len(classes) == len(set(map(str, classes))) == max(width, 2):
        raise OptionError(
            f"the decoder has {counted(width, 'output')}, so it takes {max(width, 2):,} different --classes, "
            f"and there are {len(set(map(str, classes))):,}"
        )
    numbered = ClassificationHead(name=names[0], classes=tuple(range(max(width, 2))))
    head = numbered.changed(classes=classes or numbered.classes)
    y = np.full(len(outputs), np.nan)
    if labels is not None:
        # A training loop usually has each label as the position of its class.
        by_name, by_position = read_target(labels, head), read_target(labels, numbered)
        y = by_position if (by_name < 0).any() and not (by_position < 0).any() else by_name
    if not classes and (labels is None or (y < 0).any()):
        raise OptionError(
            f"the decoder has {width:,} outputs; name their classes in order with --classes, or give each a "
            "--target if they are amounts"
        )
    if labels is not None and (y < 0).any():
        row = int((y < 0).argmax())
        raise labels.origin.error(f"{labels.labels()[row]!r} is not among --classes", row, labels.name)
    if head.width == 2:
        counts = np.bincount(y[y >= 0].astype(np.intp), minlength=2)
        head = head.changed(positive=1 if width == 1 else positive_class(head.classes, counts))
    # Logits that all lie between 0 and 1 come only from a linear layer that has hardly been trained.
    adds_up = np.allclose(outputs.sum(axis=1), 1, atol=1e-3) if width > 1 else last_operator not in _LINEAR
    are_probabilities = adds_up and outputs.min() >= 0 and outputs.max() <= 1.001
    return Heads((head,), y[:, None], width, not are_probabilities)
