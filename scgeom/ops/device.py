"""Where work runs."""

import torch

DeviceLike = str | torch.device
CPU = torch.device("cpu")


def resolve_device(device: DeviceLike) -> torch.device:
    """The device to use: "auto" is CUDA if there is one, else the CPU.

    MPS must be asked for: our steps are many small kernels, which favours Apple's CPU cores.
    """
    if device == "auto":
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f'Unknown device {device!r}. Use "auto", "cpu", "cuda", "cuda:N" or "mps".') from None
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (chosen.index or 0) >= present.get(chosen.type, 0):
        raise ValueError(f'device="{device}" is not available to torch on this machine. Use device="auto" or "cpu".')
    return chosen
