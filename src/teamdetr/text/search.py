"""Beam search. B: inputs, K: hypotheses for each, V: vocabulary."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from teamdetr.errors import InputError
from teamdetr.text.vocabulary import END, PAD, START, UNKNOWN


class Decoding(Protocol):
    """A decoder part-way through a batch. It remembers the tokens that it was given."""

    def step(self, tokens: Tensor) -> Tensor:
        """Append tokens (B, K) to the hypotheses and return the next token's logits (B, K, V)."""

    def select(self, hypotheses: Tensor, inputs: Tensor | None) -> None:
        """Keep these of the B·K hypotheses, and these of the B inputs (None: all)."""


def check_beam(beam: int) -> None:
    if beam < 1:
        raise InputError(f"The beam must hold at least 1 hypothesis; got {beam}.")


@torch.no_grad()
def beam_search(
    decoding: Decoding, limits: Sequence[int], beam: int, device: torch.device, length_power: float = 1.0
) -> list[list[int]]:
    """The best ids for each input: at least one and at most its limit, without START or END.

    Hypotheses are ranked by log-probability / length^length_power. An input leaves the batch once a
    finished hypothesis ranks above all unfinished ones. A beam of 1 is greedy decoding.
    """
    check_beam(beam)
    best: list[list[int]] = [[] for _ in limits]
    best_scores = torch.full((len(limits),), -torch.inf, device=device)
    inputs = torch.arange(len(limits), device=device)
    limit = torch.tensor(limits, device=device)
    prefixes = torch.full((len(limits), 1, 1), START, device=device)  # (B, K, tokens so far)
    scores = torch.zeros(len(limits), 1, device=device)  # (B, K), best first

    while len(inputs):
        count, width, length = prefixes.shape
        steps = decoding.step(prefixes[..., -1]).float().log_softmax(dim=-1)
        ended = scores + steps[..., END]
        steps[..., [PAD, UNKNOWN, START, END]] = -torch.inf
        candidates = steps.add_(scores[..., None]).flatten(1)
        scores, chosen = candidates.topk(min(beam, candidates.shape[1]))

        # A hypothesis may end if that is as likely as a candidate that stays in the beam.
        at_limit = limit < length
        may_end = ((ended >= scores[:, -1:]) & (length > 1)) | at_limit[:, None]
        finished, which = (ended / length**length_power).masked_fill(~may_end, -torch.inf).max(dim=1)
        for row in (finished > best_scores).nonzero()[:, 0].tolist():
            best[int(inputs[row])] = prefixes[row, which[row], 1:].tolist()
        best_scores = torch.maximum(best_scores, finished)

        going = ((scores[:, 0] / length**length_power > best_scores) & ~at_limit).nonzero()[:, 0]
        inputs, limit, best_scores, scores, chosen = (
            x[going] for x in (inputs, limit, best_scores, scores, chosen)
        )
        parents = going[:, None] * width + chosen // steps.shape[-1]
        prefixes = torch.cat([prefixes.flatten(0, 1)[parents], chosen[..., None] % steps.shape[-1]], dim=2)
        if beam > 1 or len(going) < count:  # greedy hypotheses never change places
            decoding.select(parents.flatten(), None if len(going) == count else going)
    return best
