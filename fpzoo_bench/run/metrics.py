"""How far an adversarial image is from its original."""

import math

import numpy as np
from skimage.metrics import structural_similarity
from torch import Tensor


def distortion(original: Tensor, adversarial: Tensor, std: Tensor) -> dict[str, float]:
    """For one CHW image in [0, 1]. `std` has shape (C, 1, 1)."""
    before, after = original.double().numpy(), adversarial.double().numpy()
    delta = after - before
    squared = float(np.mean(delta**2))
    window = min(7, (min(delta.shape[1:]) - 1) // 2 * 2 + 1)
    ssim = math.nan
    if window >= 3:
        ssim = structural_similarity(before, after, win_size=window, data_range=1, channel_axis=0)
    return {
        "l2": math.sqrt(squared * delta.size),
        "linf": float(np.abs(delta).max()),
        "l0": int(np.count_nonzero(delta)),
        "rms_normalized": math.sqrt(np.mean((delta / std.numpy()) ** 2)),
        "ssim": float(ssim),
        "psnr": -10 * math.log10(squared) if squared else math.inf,
    }
