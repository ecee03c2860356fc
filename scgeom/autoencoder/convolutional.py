"""The paper's convolutional pair, as an example of networks of one's own."""

import torch
from torch import nn


def convolutional_pair(n_components: int = 2, seed: int = 0) -> tuple[nn.Module, nn.Module]:
    """An encoder and a decoder for 28 x 28 images, given as rows of 784 pixels."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        encoder = nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)),
            *(nn.Conv2d(1, 16, 3, 3, 1), nn.ELU(), nn.MaxPool2d(2, 2)),
            *(nn.Conv2d(16, 8, 3, 2, 1), nn.ELU(), nn.MaxPool2d(2, 1)),
            *(nn.Conv2d(8, n_components, 2), nn.Flatten()),
        )
        decoder = nn.Sequential(
            nn.Unflatten(1, (n_components, 1, 1)),
            *(nn.ConvTranspose2d(n_components, 8, 2), nn.ELU()),
            *(nn.ConvTranspose2d(8, 16, 3, 2), nn.ELU()),
            *(nn.ConvTranspose2d(16, 8, 5, 3, 1), nn.ELU()),
            *(nn.ConvTranspose2d(8, 1, 2, 2, 1), nn.Tanh(), nn.Flatten()),
        )
    return encoder, decoder
