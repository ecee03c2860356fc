"""Estimators from their stored arrays."""

from collections.abc import Mapping
from typing import Any

from ..autoencoder.encoder import Encoder
from .keys import key_of
from .maps import reading


def stored_encoder(record: Mapping[str, Any]) -> Encoder | None:
    if "encoder" not in record:
        return None
    with reading(key_of(record["slot"]), "encoder"):
        return Encoder.from_arrays(record["encoder"])
