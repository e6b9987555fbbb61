"""Stored examples: original, adversarial, amplified perturbation, and the attack's map."""

from collections.abc import Iterator

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fpzoo_bench.errors import UserError
from fpzoo_bench.report.groups import Group
from fpzoo_bench.report.plots import Picture, canvas, picture

EXAMPLES = 4
MAPS = {"sampling": "sampling probability", "attention": "attention"}


def panels(group: Group) -> Iterator[Picture]:
    for number, run in enumerate(group.runs):
        rows = run.rows[run.rows["success"]].head(EXAMPLES) if run.config["save_examples"] else None
        examples = []
        for row in () if rows is None else rows.itertuples():
            if path := run.file("examples", row.image_id, ".safetensors"):
                try:
                    examples.append((row, load_file(path)))
                except SafetensorError as error:
                    raise UserError(f"{path} is damaged: {error}") from error
        if not examples:
            continue
        maps = [name for name in MAPS if name in examples[0][1]]
        title, columns = f"{group.labels[run]}: {group.title}", 3 + len(maps)
        figure, axes = canvas(title, len(examples), columns, 1.9 * columns, 2 * len(examples) + 0.5)
        for line, (row, tensors) in zip(axes, examples, strict=True):
            original, adversarial = tensors["original"], tensors["adversarial"]
            gain = 0.5 / max(np.abs(adversarial - original).max(), 1e-9)
            pictures = {
                f"original: class {row.clean_pred}": original,
                f"adversarial: class {row.adv_pred}": adversarial,
                f"change x{gain:.3g}, L2 {row.l2:.2g}": 0.5 + gain * (adversarial - original),
            }
            for cell, (caption, image) in zip(line, pictures.items(), strict=False):
                pixels = image.transpose(1, 2, 0).clip(0, 1)
                cell.imshow(pixels, "gray", vmin=0, vmax=1, interpolation="nearest")
                cell.set_title(caption, fontsize=8)
            for cell, name in zip(line[3:], maps, strict=True):
                cell.imshow(tensors[name], "viridis", vmin=0, interpolation="nearest")
                cell.set_title(
                    MAPS[name] + ": uniform" * bool(np.ptp(tensors[name]) == 0), fontsize=8
                )
            for cell in line:
                cell.set_axis_off()
        yield picture(figure, f"examples_{group.name}_{number}", f"Examples: {group.labels[run]}.")
