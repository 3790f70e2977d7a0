"""Torch's `meta` device, standing in for a GPU: it computes nothing, but every tensor is somewhere."""

import traceback
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
aten = torch.ops.aten
LITERALS = {torch.tensor, torch.as_tensor, torch.Tensor.new_tensor}


def caller():
    frame = next(frame for frame in traceback.extract_stack()[::-1] if "/melisma/" in frame.filename)
    return f"{frame.filename.rpartition('/melisma/')[2]}:{frame.name}"


class Device(TorchDispatchMode):
    """Notes where a GPU would be waited for, and fails as it would on a tensor that was left on the CPU.

    Whatever is read back from it is all ones.
    """

    def __init__(self):
        super().__init__()
        self.waits, self.uploads = [], []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        is_on_device = any(each.is_meta for each in tensors)
        if function is aten._local_scalar_dense.default and is_on_device:
            self.waits.append(caller())
            return torch.ones((), dtype=tensors[0].dtype).item()
        if function is aten._to_copy.default:
            source, target = tensors[0], options.get("device") or tensors[0].device
            if source.is_meta and target != META:
                self.waits.append(caller())
                return torch.ones(source.shape, dtype=options.get("dtype") or source.dtype)
            if source.is_cpu and target == META:
                self.uploads.append(source.dtype)
                self.waits += [] if options.get("non_blocking") else [caller()]
        elif is_on_device:
            assert not any(each.is_cpu and each.ndim for each in tensors), f"{function} mixes devices in {caller()}"
        return function(*arguments, **options)


class _Literals(TorchFunctionMode):
    """A tensor made from Python's numbers is copied to a GPU with a wait, which no operator shows."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if function in LITERALS and result.is_meta and result is not arguments[0]:
            self.device.waits.append(caller())
        return result


@contextmanager
def watched():
    with Device() as device, _Literals(device):
        yield device
