"""The runner from Python, on tensors."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fpzoo_bench.compose import compose_values
from fpzoo_bench.engine.device import resolve_device
from fpzoo_bench.errors import UserError
from fpzoo_bench.models.classifier import LoadedModel
from fpzoo_bench.models.options import CustomModel
from fpzoo_bench.run.config import Config
from fpzoo_bench.run.experiment import run_in_folder
from fpzoo_bench.run.job import Job
from fpzoo_bench.run.sample import Item, Sample, draw_rows


def evaluate(
    model: Callable[[Tensor], Any],
    images: Tensor,
    labels: Tensor | Sequence[int] | None = None,
    settings: Sequence[str] | str = (),
) -> pd.DataFrame:
    """Attack float NCHW `images` in [0, 1], and return the rows of results.csv.

    `settings` are overrides as on the command line, such as "attack=square max_queries=1000".
    Without `labels`, the model's predictions stand in. With save_examples=true the frame gains
    a column `adversarial` of tensors. `attrs["run"]` holds run.json.
    """
    images = torch.as_tensor(images).detach()
    if images.ndim != 4 or not images.is_floating_point() or not len(images):
        raise UserError("images must be a floating-point tensor of shape (N, C, H, W).")
    if not ((images >= 0) & (images <= 1)).all():
        raise UserError("images must lie in [0, 1]. Normalise with model.mean and model.std.")
    known = [None] * len(images) if labels is None else _class_numbers(labels, len(images))
    given = settings.split() if isinstance(settings, str) else list(settings)
    ours = ["dataset=folder", "dataset.path=.", "dataset.name=tensors", f"n_images={len(images)}"]
    ours += ["model=custom", f"model.factory='{type(model).__name__}'"]
    config = Config.from_values(compose_values(ours + given))
    if (
        not isinstance(config.model, CustomModel)
        or config.model.checkpoint
        or config.model.input_size
    ):
        raise UserError("evaluate() takes the model and the images as they are.")
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    training = [module.training for module in modules]
    home = next((p.device for module in modules for p in module.parameters()), None)
    try:
        loaded = config.model.assemble(model, None, outputs=config.model.outputs)
        return _run(config, loaded, _sample(images, known, config))
    finally:  # the caller's model goes back as it came
        for module, mode in zip(modules, training, strict=True):
            module.training = mode
        if home is not None:
            modules[0].to(home)


def _class_numbers(labels: Tensor | Sequence[int], count: int) -> list[Any]:
    labels = torch.as_tensor(labels)
    if labels.shape != (count,) or (labels < 0).any() or (labels != labels.long()).any():
        raise UserError("labels must hold one class number for each image.")
    return labels.long().tolist()


def _sample(images: Tensor, labels: list[Any], config: Config) -> Sample:
    everything = [Item(row, str(row), label) for row, label in enumerate(labels)]
    ids = [item.image_id for item in everything]
    rows = draw_rows(ids, config.n_images, config.seed, config.shuffle, config.skip)
    items = [everything[row] for row in rows]
    digest = hashlib.sha256(repr(items).encode())
    digest.update(images[rows].float().cpu().contiguous().numpy().data)
    return Sample(
        items,
        lambda item: images[item.row].float().cpu(),
        digest.hexdigest(),
        None,
        lambda label: [item for item in everything if item.label == label],
    )


def _run(config: Config, model: LoadedModel, sample: Sample) -> pd.DataFrame:
    job = Job(config, model, sample, resolve_device(config.device))
    with tempfile.TemporaryDirectory() as scratch:
        folder = (config.output_dir or Path(scratch)).expanduser()
        rows, record = run_in_folder(job, folder)
        if config.save_examples:
            paths = [folder / "examples" / f"{name}.safetensors" for name in rows["image_id"]]
            examples = [load_file(p)["adversarial"].clone() if p.exists() else None for p in paths]
            rows["adversarial"] = pd.Series(examples, dtype=object)
    rows.attrs["run"] = record
    return rows
