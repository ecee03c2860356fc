"""The geometric autoencoder of Nazari, Damrich & Hamprecht (2023) in plain PyTorch, with the paper's settings."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

HIDDEN = [100] * 4
BATCH_SIZE = 125
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 1e-5
ALPHA = 0.1  # the weight of the variance of the decoder's log10-determinant


def network(inputs, outputs):
    layers = []
    for widths in pairwise([inputs, *HIDDEN, outputs]):
        layers += [nn.Linear(*widths), nn.ELU()]
    return nn.Sequential(*layers[:-1])


def log_determinants(decoder, z):
    # With two inputs, forward mode is the faster way to the Jacobian.
    jacobians = torch.func.vmap(torch.func.jacfwd(decoder))(z)
    return (jacobians.transpose(1, 2) @ jacobians).logdet()


def train(x, epochs):
    encoder, decoder = autoencoder = nn.Sequential(network(x.shape[1], 2), network(2, x.shape[1]))
    optimizer = torch.optim.Adam(autoencoder.parameters(), lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    for _ in range(epochs):
        order = torch.randperm(len(x))
        for end in range(BATCH_SIZE, len(x) + 1, BATCH_SIZE):
            batch = x[order[end - BATCH_SIZE : end]]
            z = encoder(batch)
            error = torch.mean((decoder(z) - batch) ** 2)
            distortion = torch.var(log_determinants(decoder, z) / np.log(10))
            optimizer.zero_grad()
            (error + ALPHA * distortion).backward()
            optimizer.step()
    return encoder, decoder


def fit(x, *, epochs=100, seed=0, held_out=None):
    """Train on `x`. Returns the map, the natural log-determinants and the mean squared error of `held_out`, or `x`."""
    torch.manual_seed(seed)
    encoder, decoder = train(torch.as_tensor(x, dtype=torch.float32), epochs)
    cells = torch.as_tensor(x if held_out is None else held_out, dtype=torch.float32)
    with torch.no_grad():
        z = encoder(cells)
        logdet = np.concatenate([log_determinants(decoder, block).numpy() for block in z.split(4096)])
        return z.numpy(), logdet, nn.functional.mse_loss(decoder(z), cells).item()
