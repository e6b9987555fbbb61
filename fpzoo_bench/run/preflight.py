"""Try the model on clean images before any attack."""

from dataclasses import replace

import torch
from torchvision.transforms.functional import rgb_to_grayscale

from fpzoo_bench.engine.dense import DenseEngine
from fpzoo_bench.engine.select import tune
from fpzoo_bench.engine.threat import to_8bit
from fpzoo_bench.errors import UserError, brief
from fpzoo_bench.models.classifier import Classifier
from fpzoo_bench.run.sample import Sample

TRIAL_IMAGES = 64


def preflight(
    model: Classifier, sample: Sample, device: torch.device, batch_size: int | None
) -> tuple[Sample, torch.Tensor]:
    """Returns the sample, in grey if the model takes one channel only, and one of its images."""
    readable = [item for item in sample.items if not item.error]
    items = readable[:: -(-len(readable) // TRIAL_IMAGES)]
    images = torch.stack([sample.load(item) for item in items]).to(device)
    engine = DenseEngine(model.raw, tune(images.shape, device, batch_size).chunk)
    try:
        raw = engine(images)
    except Exception as error:  # the user's model
        problem = f"The model fails on images of shape {tuple(images.shape[1:])}: {brief(error)}"
        colour = sample.load
        sample = replace(sample, load=lambda item: to_8bit(rgb_to_grayscale(colour(item))))
        images = torch.stack([sample.load(item) for item in items]).to(device)
        try:
            raw = engine(images)
        except Exception:
            raise UserError(f"{problem}. Does it need model.input_size?") from error
    if len(raw) != len(images):
        raise UserError("The model must return one row of scores for each image.")
    model.settle_outputs(raw)
    classes = model.logits(raw).shape[1]
    if sample.n_classes not in (None, classes):
        raise UserError(f"The model has {classes} classes, but the dataset has {sample.n_classes}.")
    return sample, images[0]


def require_gradients(model: Classifier, example: torch.Tensor) -> None:
    try:
        with torch.enable_grad():
            leaf = example[None].clone().requires_grad_()
            torch.autograd.grad(model(leaf).sum(), leaf)
    except RuntimeError as error:
        raise UserError(f"This attack needs the model's gradients: {brief(error)}") from error
