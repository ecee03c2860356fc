"""A CUDA device played by the CPU: tensors carry a mark, and mixing them with the host's fails as it would there."""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from scgeom.ops.runtime.replay import Replay

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


class PretendGPU(TorchFunctionMode):
    """`peak` is the most bytes that it has held at once."""

    def __init__(self, monkeypatch, memory=2**31):
        super().__init__()
        self.held, self.used, self.peak = {}, 0, 0
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=memory))
        monkeypatch.setattr(torch.cuda, "default_generators", [torch.Generator()])
        monkeypatch.setattr(torch.random, "fork_rng", lambda _: nullcontext())
        monkeypatch.setattr("scgeom.ops.runtime.threads.MOST_THREADS", 1)  # other threads would not see this mode
        monkeypatch.setattr("scgeom.ops.runtime.device._fault", lambda *_: None)
        monkeypatch.setattr("scgeom.ops.sums.keops._load", lambda _: RuntimeError("no CUDA toolkit"))
        monkeypatch.setattr(Replay, "__call__", lambda replay, *tensors, key=None: replay.step(*tensors))

    def holds(self, tensor):
        return id(_storage(tensor)) in self.held

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = [self.holds(tensor) for tensor in tensors]
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda"):
            return there[0] if function.__self__.__name__ == "is_cuda" else CUDA if there[0] else CPU
        if name in ("numpy", "__array__") and there[0]:
            raise TypeError("can't convert a cuda tensor to numpy")
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(args[0], *(["cpu"] if name == "cpu" else [*args[1:], *kwargs.values()]))
        wanted = any(there)
        if kwargs.get("device") is not None:
            wanted, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            args = [value.clone() if isinstance(value, Tensor) else value for value in args]
        elif (
            name in ("__getitem__", "__setitem__")
            and there[0]
            and (name == "__getitem__" or not _on_host(self, args[2]))
        ):
            pass  # the host's indices may pick from the device
        elif name in ("copy_", "__set__", "grad", "_has_compatible_shallow_copy_type"):
            wanted = there[0]
        elif wanted and any(_on_host(self, tensor) for tensor in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        return self._marked(function(*args, **kwargs), wanted)

    def _moved(self, tensor, *targets):
        wanted, dtype = self.holds(tensor), tensor.dtype
        for target in targets:
            if isinstance(target, Tensor):
                wanted, dtype = self.holds(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                wanted = torch.device(target).type == "cuda"
        return self._marked(tensor.to(dtype, copy=wanted != self.holds(tensor)), wanted)

    def _marked(self, result, wanted):
        for tensor in tree_leaves(result) if wanted else ():
            if isinstance(tensor, Tensor) and not self.holds(tensor):
                storage = _storage(tensor)
                self.held[id(storage)] = storage.nbytes()
                self.used += storage.nbytes()
                self.peak = max(self.peak, self.used)
                weakref.finalize(storage, self._release, id(storage))
        return result

    def _release(self, key):
        self.used -= self.held.pop(key)


def _storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _on_host(gpu, value):
    """A single number may come from the host."""
    return isinstance(value, Tensor) and value.ndim > 0 and not gpu.holds(value)
