"""The small adversarially trained CIFAR-10 network of alpha-beta-CROWN, as a `model.factory`."""

from torch import nn

from fpzoo_bench.files import resolve_data_dir
from fpzoo_bench.models.checkpoint import load_checkpoint
from fpzoo_bench.models.classifier import Classifier


def build() -> nn.Module:
    convolutions = [nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(2048, 100), nn.ReLU(), nn.Linear(100, 10)]
    network = nn.Sequential(*convolutions, *head)
    load_checkpoint(network, resolve_data_dir(None) / "checkpoints" / "cifar_cnn_a_adv4.model")
    mean, std = (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)
    return Classifier(network, [m / 255 for m in mean], [s / 255 for s in std])
