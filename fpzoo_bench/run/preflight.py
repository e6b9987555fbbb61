"""Try the model on clean images before any attack."""

from collections.abc import Callable
from dataclasses import replace

import torch
from scipy.special import bdtr, bdtrc
from torch import Tensor
from torchvision.transforms.functional import rgb_to_grayscale

from fpzoo_bench.engine.dense import DenseEngine, agree
from fpzoo_bench.engine.select import tune
from fpzoo_bench.engine.threat import to_8bit
from fpzoo_bench.errors import UserError, brief
from fpzoo_bench.models.classifier import Classifier
from fpzoo_bench.run.sample import Item, Sample

TRIAL_IMAGES = 64
SIGNIFICANCE = 0.01


def preflight(
    model: Classifier,
    sample: Sample,
    device: torch.device,
    batch_size: int | None,
    check_accuracy: bool,
) -> tuple[Sample, Tensor, Tensor]:
    """Returns the sample, in grey if the model takes one channel only, an image and its scores."""
    readable = [item for item in sample.items if not item.error]
    items = readable[:: -(-len(readable) // TRIAL_IMAGES)]
    images = torch.stack([sample.load(item) for item in items]).to(device)
    engine = DenseEngine(model.raw, tune(images.shape, device, batch_size).chunk)
    with model.adopting_modules(device):
        try:
            raw = engine(images)
        except Exception as error:  # the user's model
            problem = f"The model fails on images of shape {tuple(images.shape[1:])}"
            colour = sample.load
            sample = replace(sample, load=lambda item: to_8bit(rgb_to_grayscale(colour(item))))
            images = torch.stack([sample.load(item) for item in items]).to(device)
            try:
                raw = engine(images)
            except Exception:
                advice = "Does it need model.input_size?"
                raise UserError(f"{problem}: {brief(error)}. {advice}") from error
    if len(raw) != len(images):
        raise UserError("The model must return one row of scores for each image.")
    model.settle_outputs(raw)
    scores = model.logits(raw)
    _check_classes(sample, scores.shape[1])
    if check_accuracy:
        _check_accuracy(items, scores)
    return sample, images[0], scores[0]


def _check_classes(sample: Sample, classes: int) -> None:
    if sample.n_classes not in (None, classes):
        raise UserError(f"The model has {classes} classes, but the dataset has {sample.n_classes}.")
    for item in sample.items:
        if item.label is not None and item.label >= classes:
            raise UserError(
                f"{item.image_id} has the label {item.label}, but the model's classes are "
                f"numbered 0 to {classes - 1}."
            )


def _check_accuracy(items: list[Item], scores: Tensor) -> None:
    """Stop if the accuracy may be chance, and is surely under halfway from chance to perfect."""
    verdicts = zip(items, scores.argmax(1).tolist(), scores.amax(1).isfinite(), strict=True)
    right = [i.label == guess for i, guess, finite in verdicts if finite and i.label is not None]
    hits, trials, chance = sum(right), len(right), 1 / scores.shape[1]
    may_be_chance = hits == 0 or bdtrc(hits - 1, trials, chance) > SIGNIFICANCE
    if trials and may_be_chance and bdtr(hits, trials, (1 + chance) / 2) < SIGNIFICANCE:
        raise UserError(
            f"The model gets {hits} of {trials} clean images right, which is no better than "
            "chance. Check the order of the labels (model.class_names), the normalisation "
            "(model.mean, model.std) and the weights, or set check_accuracy=false."
        )


def require_gradients(model: Callable[[Tensor], Tensor], example: Tensor) -> None:
    try:
        with torch.enable_grad():
            leaf = example[None].clone().requires_grad_()
            torch.autograd.grad(model(leaf).sum(), leaf)
    except RuntimeError as error:
        raise UserError(f"This attack needs the model's gradients: {brief(error)}") from error


def check_proxy(
    proxy: Callable[[Tensor], Tensor], example: Tensor, scores: Tensor, same_classes: bool
) -> None:
    """`scores` are the target's for `example`."""
    try:
        require_gradients(proxy, example)
    except UserError as error:
        raise UserError(f"attack.proxy cannot serve. {error}") from error
    theirs = proxy(example[None])[0]
    if len(theirs) != len(scores):
        if same_classes:
            raise UserError(f"attack.proxy has {len(theirs)} classes, the model {len(scores)}.")
    elif agree(theirs.log_softmax(0), scores.log_softmax(0)):
        raise UserError("attack.proxy is the model under attack. Choose another proxy.")
