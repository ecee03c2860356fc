"""The paper's convolutional pair, as an example of networks of one's own."""

import torch
from torch import nn


def convolutional_pair(n_components: int = 2, seed: int = 0) -> tuple[nn.Module, nn.Module]:
    """The convolutional encoder and decoder of Nazari et al. (2023), for images of 28 x 28 pixels.

    Each image is one row of 784 values. The decoder ends in tanh, so these should lie between -1 and 1.

    Parameters
    ----------
    n_components
        The number of dimensions of the map.
    seed
        The seed of the initial weights. Torch's global random state is left as it is.

    Returns
    -------
    The untrained encoder and decoder, to pass to :class:`scgeom.GeometricAutoencoder`.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> images = np.random.default_rng(0).random((200, 784))
    >>> encoder, decoder = scgeom.convolutional_pair()
    >>> model = scgeom.GeometricAutoencoder(encoder=encoder, decoder=decoder, n_epochs=1)
    >>> model.fit_transform(images).shape
    (200, 2)
    """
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
