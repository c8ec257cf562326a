import sys

import numpy as np
import pytest
import torch
from torch import nn

from dropneck.errors import ExportError, OptionError
from dropneck_training import train
from dropneck_training.progress import watching
from tests.samples import bars, clusters


def test_pictures_get_a_convolution_and_may_be_sent_nested_or_flat():
    images, y = bars(150)
    images = np.stack([images, images // 2, 255 - images], axis=-1)
    model = train(images, y, beta=0.01)
    assert b"Conv" in model.files["encoder.onnx"]
    assert sys.prefix.encode() not in model.files["encoder.onnx"]
    assert model.info.scores["accuracy"] > 0.9
    np.testing.assert_array_equal(model.encode(images[:3].tolist()), model.encode(images[:3].reshape(3, -1)))


@pytest.mark.parametrize("freeze", [False, True])
def test_the_users_module_is_trained_or_frozen_and_never_changed(freeze):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(24, 16), nn.Tanh())
    before = module[0].weight.detach().clone()
    model = train(*clusters(200), beta=0.01, extractor=module, freeze=freeze)
    assert model.info.scores["accuracy"] > 0.9
    assert torch.equal(module[0].weight, before)
    assert (before.numpy().tobytes() in model.files["encoder.onnx"]) == freeze


def test_the_users_module_can_learn_similarity():
    torch.manual_seed(0)
    model = train(clusters(200)[0], task="similarity", bytes=8, extractor=nn.Linear(24, 32), freeze=True)
    assert model.info.scores["recall_at_10"] > 0.5


class BranchesOnValues(nn.Module):
    def forward(self, x):
        return x if float(x.sum()) > 0 else -x


class MixesRows(nn.Module):
    def forward(self, x):
        return x - x.mean(dim=0)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (BranchesOnValues(), "cannot export"),
        (MixesRows(), "depends on the others"),
        (nn.Linear(5, 2), r"shaped \(24,\)"),
    ],
)
def test_a_module_that_cannot_be_served_is_refused_before_training(module, cause):
    stages = []
    with watching(lambda stage, done: stages.append(stage)), pytest.raises(ExportError, match=cause):
        train(*clusters(), bytes=2, extractor=module)
    assert stages == ["Reading the data"]


def test_an_extractor_cannot_select():
    with pytest.raises(OptionError, match="choose one"):
        train(*clusters(), keep=2, extractor=nn.Linear(24, 4))
