"""A product with a matrix at every cell of a map, by the faster of PyTorch's two libraries.

For one small image PyTorch chooses MKL, which leaves AVX-512 unused on AMD's processors. oneDNN then takes
little over half the time. With AVX2 the two are level.
"""

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_LEAST_CELLS = 64  # with fewer, rearranging the matrix costs what is saved
_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_faster(cells: Tensor) -> bool:
    """Whether ``product`` is worth it for cells (..., C). It has no gradient, and cannot be exported."""
    if not (_HAS_ONEDNN and _HAS_AVX512 and torch.is_inference_mode_enabled() and cells.is_cpu):
        return False
    is_watched = torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode()
    if is_watched or torch.is_autocast_enabled("cpu") or cells.dtype != torch.float32:
        return False
    return cells.shape[:-1].numel() >= _LEAST_CELLS


def product(cells: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As ``F.linear``."""
    return torch.ops.mkldnn._linear_pointwise(cells, weight, bias, "none", [], "")


class CellLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias) if is_faster(input) else super().forward(input)
