"""How far scores are from fooling the model."""

import torch
from torch import Tensor


def margin(scores: Tensor, goal: Tensor, targeted: bool) -> Tensor:
    """The lead of the label, or the deficit of the target. Below 0 is adversarial.

    A difference of logits equals that of log-probabilities, and does not saturate.
    """
    index = goal[..., None]
    lead = scores.gather(-1, index)[..., 0] - scores.scatter(-1, index, -torch.inf).amax(-1)
    return -lead if targeted else lead


def log_odds(scores: Tensor, goal: Tensor, targeted: bool) -> Tensor:
    """Log-odds of the label, or minus those of the target.

    They rank queries as the class's probability does, but keep their precision near 0 and 1.
    """
    index = goal[..., None]
    odds = scores.gather(-1, index)[..., 0] - scores.scatter(-1, index, -torch.inf).logsumexp(-1)
    return -odds if targeted else odds


def is_adversarial(scores: Tensor, goal: Tensor, targeted: bool) -> Tensor:
    return ((scores.argmax(-1) == goal) == targeted) & scores.amax(-1).isfinite()
