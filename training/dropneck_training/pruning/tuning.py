"""Teaching a cut network to stand in for the whole embedder."""

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.embedders.transformer import Transformer
from dropneck_training.embedders.vision_transformer import VisionTransformer
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.pruning.lesson import Lesson, PictureLesson, TextLesson

_LEARNING_RATE, _BATCH = 1.5e-3, 32
_WHOLE_TOKENS = 65_000  # tuning may take as long as training the whole network on so many tokens would
_MAX_TOKENS, _EPOCHS = 1_500_000, (2, 6)
_MAX_OFFSETS, _MIN_TEXTS = 8192, 3
_PICTURE_RATE, _PICTURES, _MAX_PICTURE_EPOCHS, _MAX_PATCHES = 2e-5, 16, 6, 300_000


def tuned(network: Transformer, lesson: TextLesson, share: float) -> Transformer:
    """`share` is what the budget leaves of the whole network's cost. All cuts to it train equally long."""
    fewest, most = _EPOCHS
    tokens = min(_MAX_TOKENS, _WHOLE_TOKENS / max(share, 1e-3))
    epochs = min(most, max(fewest, tokens / int(lesson.lengths.sum())))
    network = network.with_offsets(_common_tokens(lesson))
    # A nearly whole network has little to relearn, and a high rate would only undo its pretraining.
    rate = min(_LEARNING_RATE, _LEARNING_RATE * 0.08 / max(share, 1e-3))
    steps = int(epochs * len(lesson.texts) / _BATCH) + 1
    fit(_Student(network, lesson, _BATCH), Settings(steps, rate, in_bfloat16=True), "Tuning the embedder")
    return network


def tuned_on_pictures(network: VisionTransformer, lesson: PictureLesson) -> VisionTransformer:
    steps = int(min(_MAX_PICTURE_EPOCHS * len(lesson.pixels), _MAX_PATCHES / lesson.length) / _PICTURES) + 1
    settings = Settings(steps, _PICTURE_RATE, is_heavy=True, in_bfloat16=True)
    fit(_Student(network, lesson, _PICTURES), settings, "Tuning the embedder")
    return network


def _common_tokens(lesson: TextLesson) -> Tensor:
    """A token of only a few texts gets no offset of its own, so the table does not show that it occurred."""
    texts = lesson.texts[(lesson.rows >= 0).numpy()]
    counts = np.bincount(np.concatenate([np.unique(text) for text in texts]))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_OFFSETS]
    return torch.from_numpy(commonest[counts[commonest] >= _MIN_TEXTS])


class _Student(Learner):
    def __init__(self, network: nn.Module, lesson: Lesson, batch: int) -> None:
        super().__init__()
        self.network, self._lesson, self._batches = network, lesson, lesson.batches(batch)

    def loss(self, progress: float) -> Tensor:
        batch = next(self._batches)
        return self._lesson.loss(self.network(*self._lesson.inputs(batch, is_varied=True)), batch)
