"""A second device for machines that have none. It computes on the CPU, and mixes with CPU tensors only as CUDA does.

    python tests/devices/standin.py train RECORDINGS      any melisma command, on it

Under autocast it casts by CUDA's own lists, which it reads from torch's headers.
It cannot show what is particular to a real one: its kernels' rounding, its memory, or an operation that it lacks.
Torch cannot forget a device, so it is installed only in processes of its own.
"""

import re
import sys
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # which take indices from the CPU
SIZED_BY_DATA = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}
FACTORIES = (
    *("arange", "empty", "empty_strided", "eye", "full", "hann_window", "linspace", "ones", "zeros"),
    *("rand", "randint", "randn", "randperm", "scalar_tensor", "fft_rfftfreq"),
)


@dataclass
class Traffic:
    waits: list[str] = field(default_factory=list)  # the functions of Melisma's in which a GPU would be waited for
    uploads: list[torch.dtype] = field(default_factory=list)
    operations: int = 0


_watchers: list[Traffic] = []
_kernels = []  # they last as long as their library


@contextmanager
def watched():
    _watchers.append(traffic := Traffic())
    try:
        yield traffic
    finally:
        _watchers.remove(traffic)


def _wait():
    for traffic in _watchers:
        frames = [frame for frame in traceback.extract_stack() if "/melisma/" in frame.filename]
        traffic.waits += [f"{frame.filename.rpartition('/melisma/')[2]}:{frame.name}" for frame in frames[-1:]]


class Remote(torch.Tensor):
    """A tensor on the stand-in, whose values are those of `inner`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=f"{NAME}:0", **layout)
        torch._C._set_conj(self, inner.is_conj())
        torch._C._set_neg(self, inner.is_neg())
        self.inner = inner
        return self

    def __repr__(self):
        return f"Remote({self.inner!r})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.cpu().numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        options = options or {}
        # Inference mode skips the step at which torch breaks an operation down into plainer ones.
        if (
            torch.is_inference_mode_enabled()
            and (result := function.decompose(*arguments, **options)) is not NotImplemented
        ):
            return result
        _check_devices(function, arguments, options)
        _note_traffic(function, arguments, options)
        result = _on_cpu(function, arguments, options)
        if _leaves(function, arguments, options):
            return arguments[0] if function.overloadpacket is aten.copy_ else result
        # A view of an ordinary tensor stays ordinary, even in inference mode.
        with torch.inference_mode(
            arguments[0].is_inference() if function.is_view else torch.is_inference_mode_enabled()
        ):
            wrapped = tree_map(lambda each: Remote(each) if isinstance(each, torch.Tensor) else each, result)
        return return_and_correct_aliasing(function, arguments, options, wrapped)


def _on_cpu(function, arguments, options):
    def local(value):
        if isinstance(value, torch.device) and value.type == NAME:
            return torch.device("cpu")
        return value.inner if isinstance(value, Remote) else value

    arguments, options = tree_map(local, (arguments, options))
    if function.overloadpacket is aten._thnn_fused_gru_cell:
        return _gru_cell(*arguments)
    if function.overloadpacket is aten._thnn_fused_gru_cell_backward:
        return _gru_cell_backward(*arguments)
    # The dispatcher resolves lazy conjugates before it comes here, and has that step turned off until it returns.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
        return function(*arguments, **options)


def _gru_cell(inputs, hidden, state, input_bias=None, hidden_bias=None):
    """Torch runs a GRU through this kernel on any accelerator, and has none for the CPU."""
    if input_bias is not None:
        inputs, hidden = inputs + input_bias, hidden + hidden_bias
    (input_reset, input_update, input_new), (hidden_reset, hidden_update, hidden_new) = (
        inputs.chunk(3, 1),
        hidden.chunk(3, 1),
    )
    reset, update = (input_reset + hidden_reset).sigmoid(), (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (state - new), torch.cat([reset, update, new, state, hidden_new], 1)


def _gru_cell_backward(gradient, workspace, has_bias):
    reset, update, new, state, hidden_new = workspace.chunk(5, 1)
    of_new, of_update = gradient * (1 - update) * (1 - new**2), gradient * (state - new) * update * (1 - update)
    of_reset = of_new * hidden_new * reset * (1 - reset)
    inputs, hidden = torch.cat([of_reset, of_update, of_new], 1), torch.cat([of_reset, of_update, of_new * reset], 1)
    return inputs, hidden, gradient * update, *((inputs.sum(0), hidden.sum(0)) if has_bias else (None, None))


def _leaves(function, arguments, options):
    """Whether its result is on the CPU."""
    if function.overloadpacket is aten.copy_:
        return not isinstance(arguments[0], Remote)
    return torch.device(options.get("device") or NAME).type != NAME


def _check_devices(function, arguments, options):
    if function.overloadpacket in COPIES:
        return
    values = tree_leaves(
        ((arguments[0], *arguments[2:]) if function.overloadpacket in INDEXING else arguments, options)
    )
    strays = [each for each in values if isinstance(each, torch.Tensor) and not isinstance(each, Remote)]
    is_written = function._schema.is_mutable and any(each is arguments[0] for each in strays)
    if is_written or any(each.ndim for each in strays):  # a lone number may come from the CPU
        raise RuntimeError(f"Expected all tensors to be on the same device, but {function} got {NAME} and cpu.")
    if any(isinstance(each, torch.Generator) for each in values):
        raise RuntimeError(f"Expected a {NAME} generator, but {function} got one of the CPU's.")


def _note_traffic(function, arguments, options):
    kind = function.overloadpacket
    is_upload = kind is aten.copy_ and isinstance(arguments[0], Remote) and not isinstance(arguments[1], Remote)
    is_masked = kind is aten.index and any(each is not None and each.dtype == torch.bool for each in arguments[1])
    is_blocking = is_upload and not any(arguments[2:])
    if kind in SIZED_BY_DATA or is_masked or is_blocking or (kind in COPIES and _leaves(function, arguments, options)):
        _wait()
    for traffic in _watchers:
        traffic.operations += 1
        traffic.uploads += [arguments[1].dtype] if is_upload else []


def _factory(function):
    def kernel(*arguments, **options):
        _check_devices(function, arguments, options)
        return Remote(_on_cpu(function, arguments, options))

    return kernel


def _copy_literal(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` comes this way, past the subclass."""
    _wait()
    target.inner.copy_(source)
    return target


def _autocast_lists():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*)", header)[1]
        for name, overload in re.findall(r" _\((\w+)(?:, (\w+))?\)", listed):
            yield policy, getattr(getattr(aten, name), overload or "default")


def _autocast(policy, function):
    def is_cast(value):
        return isinstance(value, Remote) and value.is_floating_point() and value.dtype != torch.float64

    def kernel(*arguments, **options):
        tensors = list(filter(is_cast, tree_leaves((arguments, options))))
        is_wide = policy == "FP32" or (policy == "PROMOTE" and any(each.dtype == torch.float32 for each in tensors))
        dtype = torch.float32 if is_wide else torch.get_autocast_dtype(NAME)
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
            if policy != "FP32_SET_OPT_DTYPE":
                arguments, options = tree_map(
                    lambda each: each.to(dtype) if is_cast(each) else each, (arguments, options)
                )
            elif is_cast(arguments[0]) and not any(isinstance(each, torch.dtype) for each in arguments):
                options["dtype"] = options.get("dtype") or torch.float32
            return function(*arguments, **options)

    return kernel


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


def install():
    """From now on, `auto` means the stand-in in this process."""
    from accelerate import PartialState

    from melisma.io import devices

    _setup_privateuseone_for_python_backend(NAME, _Backend())
    _kernels.append(library := torch.library.Library("aten", "IMPL"))
    for packet in (getattr(aten, name) for name in FACTORIES):
        for function in (getattr(packet, overload) for overload in packet.overloads()):
            kinds = {each.name: str(each.type) for each in function._schema.arguments}
            if "device" in kinds and "Tensor" not in kinds.values() and "names" not in kinds:
                library.impl(function, _factory(function), "PrivateUse1")
    library.impl(aten._copy_from.default, _copy_literal, "PrivateUse1")
    _kernels.append(everything := torch.library.Library("_", "IMPL"))
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")  # for what is on no list
    for policy, function in _autocast_lists():
        library.impl(function, _autocast(policy, function), "AutocastPrivateUse1")
    _swap_while_moving()
    devices.present_devices = lambda: [NAME, "cpu"]
    PartialState.default_device = torch.device(NAME, 0)  # Accelerate has a list of its own


if __name__ == "__main__":
    from melisma.cli import main

    install()
    sys.exit(main())


def _swap_while_moving():
    """So that tied weights stay tied, as on a GPU. Loading must not swap them too, which a GRU's weights forbid."""
    move, future = torch.nn.Module._apply, torch.__future__

    def swapping(*arguments, **keywords):
        before = future.get_swap_module_params_on_conversion()
        future.set_swap_module_params_on_conversion(True)
        try:
            return move(*arguments, **keywords)
        finally:
            future.set_swap_module_params_on_conversion(before)

    torch.nn.Module._apply = swapping
