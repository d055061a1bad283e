"""Divergences between two next-token distributions, over the whole vocabulary."""

import math
from typing import Literal

import torch
from torch import Tensor

Divergence = Literal["reverse-kl", "jsd"]

_BANNED = -1e30  # in place of -inf, which would make 0 * (-inf + inf) of a banned id


def divergence(kind: Divergence, student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return [n] the divergence at each position, in nats, from two [n, vocabulary] logits.

    `reverse-kl` is KL(student || teacher). `jsd` is the mean KL of the two from their even mixture.
    """
    # Heads may differ in their spare rows, which are banned.
    width = min(student_logits.shape[1], teacher_logits.shape[1])
    student = student_logits[:, :width].clamp_min(_BANNED).log_softmax(-1)
    teacher = teacher_logits[:, :width].clamp_min(_BANNED).log_softmax(-1)
    if kind == "reverse-kl":
        return _kl(student, teacher)
    mixture = torch.logaddexp(student, teacher) - math.log(2)
    return (_kl(student, mixture) + _kl(teacher, mixture)) / 2


def _kl(logprobs: Tensor, other_logprobs: Tensor) -> Tensor:
    return (logprobs.exp() * (logprobs - other_logprobs)).sum(-1)
