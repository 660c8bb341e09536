"""CTC's beam search, which is an op of the engine and none of PyTorch's."""

from __future__ import annotations

import torch
from torch import Tensor

from poptorch._errors import Error
from poptorch._watcher import active_watcher
from recurra._torch.functions import unrecorded


def ctc_beam_search_decoder(
    probs: Tensor, lengths: Tensor, blank: int = 0, beam_width: int = 100, top_paths: int = 1
) -> list[Tensor]:
    """For log-probabilities of [time, batch, classes], the best paths' own, their lengths, and
    their labels. As in PopTorch, it works only inside a wrapped model."""
    if (watcher := active_watcher()) is None:
        raise Error("ctc_beam_search_decoder runs in the engine. Call it in a wrapped forward.")
    if not (isinstance(probs, Tensor) and isinstance(lengths, Tensor) and probs.dim() == 3):
        raise Error("Give log-probabilities of [time, batch, classes], and a tensor of lengths.")
    recorder, paths = watcher.recorder, (probs.shape[1], top_paths)
    with unrecorded():
        node = recorder.graph.node(
            "recurra.CtcBeamSearch",
            [recorder.value(probs).stopped(), recorder.value(lengths)],
            [probs.dtype, torch.int64, torch.int64],
            {"blank": blank, "beam_width": beam_width, "top_paths": top_paths},
        )
        results = [probs.new_zeros(paths), torch.zeros(paths, dtype=torch.int32)]
        results.append(torch.zeros(*paths, len(probs), dtype=torch.int32))
        for tensor, value in zip(results, node.outputs, strict=True):
            recorder.aliases.add_owner(tensor, value.to(tensor.dtype))
    return results
