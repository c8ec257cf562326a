"""Teaching a cut network to stand in for the whole embedder."""

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.embedders.transformer import Transformer
from dropneck_training.embedders.vision_transformer import VisionTransformer
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.pruning.distillation import Distillation, PictureDistillation, TextDistillation

_LEARNING_RATE, _BATCH = 1.5e-3, 32
_WHOLE_TOKENS = 65_000  # tuning may take as long as training the whole network on so many tokens would
_MAX_TOKENS, _EPOCHS = 1_500_000, (2, 6)
_MAX_OFFSETS, _MIN_TEXTS = 8192, 3
_PICTURE_RATE, _PICTURES, _MAX_PICTURE_EPOCHS, _MAX_PATCHES = 2e-5, 16, 6, 300_000


def tuned(network: Transformer, examples: TextDistillation, share: float) -> Transformer:
    """Fine-tune a cut by distillation. The budget's `share` of the whole cost sets the steps and the rate."""
    fewest, most = _EPOCHS
    tokens = min(_MAX_TOKENS, _WHOLE_TOKENS / max(share, 1e-3))
    epochs = min(most, max(fewest, tokens / int(examples.lengths.sum())))
    network = network.with_offsets(_common_tokens(examples))
    # A nearly whole network has little to relearn, and a high rate would only undo its pretraining.
    rate = min(_LEARNING_RATE, _LEARNING_RATE * 0.08 / max(share, 1e-3))
    steps = int(epochs * len(examples.texts) / _BATCH) + 1
    fit(_Student(network, examples, _BATCH), Settings(steps, rate, in_bfloat16=True), "Tuning the embedder")
    return network


def tuned_on_pictures(network: VisionTransformer, examples: PictureDistillation) -> VisionTransformer:
    seen = min(_MAX_PICTURE_EPOCHS * len(examples.pixels), _MAX_PATCHES / examples.length)
    steps = int(seen / _PICTURES) + 1
    settings = Settings(steps, _PICTURE_RATE, is_heavy=True, in_bfloat16=True)
    fit(_Student(network, examples, _PICTURES), settings, "Tuning the embedder")
    return network


def _common_tokens(examples: TextDistillation) -> Tensor:
    """The tokens that get a learned offset. Rare ones get none, or the table would reveal them."""
    texts = examples.texts[(examples.rows >= 0).numpy()]
    counts = np.bincount(np.concatenate([np.unique(text) for text in texts]))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_OFFSETS]
    return torch.from_numpy(commonest[counts[commonest] >= _MIN_TEXTS])


class _Student(Learner):
    def __init__(self, network: nn.Module, examples: Distillation, batch: int) -> None:
        super().__init__()
        self.network, self._examples, self._batches = network, examples, examples.batches(batch)

    def loss(self, progress: float) -> Tensor:
        batch = next(self._batches)
        return self._examples.loss(self.network(*self._examples.inputs(batch, is_varied=True)), batch)
