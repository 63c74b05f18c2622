"""A second device that computes on the CPU, and is as strict as the strictest GPU.

It refuses mixed devices and float64, and counts the host's waits for it. Registering a device cannot be
undone, so ``register`` is for a process of its own.
"""

import traceback
from collections import Counter

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
waits = Counter()  # by the line of the package that waited
_libraries = []

_TRANSFERS = {aten._to_copy.default, aten.copy_.default}
_INDEXING = {
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
}
# The host must know their result, or the size of it.
_WAITING = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten._unique2,
    aten.bincount,
}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("The simulated device has no float64.")
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        tensor.values_on_cpu = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.values_on_cpu})"

    def __deepcopy__(self, memo):
        copied = OnDevice(self.values_on_cpu.clone()).requires_grad_(self.requires_grad)
        vars(copied).update(vars(self), values_on_cpu=copied.values_on_cpu)
        return memo.setdefault(id(self), copied)

    def __reduce_ex__(self, protocol):
        return self.cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        _check_devices(func, args, kwargs)
        is_download = torch.device(kwargs.get("device") or NAME).type == "cpu"
        is_masked = func in _INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1])
        if is_download or is_masked or func.overloadpacket in _WAITING:
            _note_wait()
        result = func(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
        if is_download or (func is aten.copy_.default and not isinstance(args[0], OnDevice)):
            return result
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            return kwargs.get("out", args[0]) if func._schema.returns else None
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


def _on_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.values_on_cpu if isinstance(value, OnDevice) else value


def _check_devices(func, args, kwargs):
    """As on a GPU, a scalar or an index may lie on the CPU."""
    checked = (args[0], *args[2:]) if func in _INDEXING else (args, kwargs)
    for value in () if func in _TRANSFERS else tree_leaves(checked):
        if isinstance(value, torch.Tensor) and not isinstance(value, OnDevice) and value.ndim:
            raise RuntimeError(f"{func} was given tensors on both the CPU and the simulated device.")


def _note_wait():
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals["__name__"].startswith("teamdetr"):
            waits[f"{frame.f_globals['__name__']}:{line}"] += 1
            return


def _create(func, *args, **kwargs):
    return OnDevice(func(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs)))


def _upload(source, target, non_blocking=False):
    """``torch.tensor(..., device=...)`` goes this way, past the subclass."""
    target.values_on_cpu.copy_(source)
    return target


def register():
    _setup_privateuseone_for_python_backend(NAME)
    module = getattr(torch, NAME)
    module.manual_seed = lambda seed: None  # it draws from the CPU's generator
    module.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    library = torch.library.Library("aten", "IMPL")
    for func in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
        library.impl(func, lambda *args, func=func, **kwargs: _create(func, *args, **kwargs), "PrivateUse1")
    library.impl(aten._copy_from.default, _upload, "PrivateUse1")
    _libraries.append(library)
    torch.__future__.set_swap_module_params_on_conversion(True)  # so that parameters stay the same objects
    torch.autograd.set_multithreading_enabled(False)
    return torch.device(NAME, 0)
