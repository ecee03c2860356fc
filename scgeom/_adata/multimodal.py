"""A MuData, read and written through an AnnData that has its joint slots and no genes."""

import sys
from collections.abc import Callable
from typing import Any

from anndata import AnnData

JOINT_SLOTS = ("obs", "obsm", "obsp", "uns")


def is_mudata(value: Any) -> bool:
    """mudata is optional, and whoever has a MuData has imported it."""
    return "mudata" in sys.modules and isinstance(value, sys.modules["mudata"].MuData)


def call_on_joint_slots(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Call a tool with an AnnData for each MuData, and copy what the tool wrote to the first argument."""
    given = {id(value): value for value in (*args, *keywords.values()) if is_mudata(value)}
    joint = {key: _joint(mdata) for key, mdata in given.items()}
    first = id(args[0] if args else keywords["adata"])
    before = _entries(joint[first]) if first in joint else None
    try:
        result = function(
            *(joint.get(id(value), value) for value in args),
            **{name: joint.get(id(value), value) for name, value in keywords.items()},
        )
    except (KeyError, ValueError) as error:
        if len(error.args) == 1:
            error.args = (f"{error.args[0]} {_advice(next(iter(given.values())))}",)
        raise
    if before is None:
        return result
    if keywords.get("copy") and isinstance(result, AnnData):
        return _write_back(given[first].copy(), before, _entries(result))
    _write_back(given[first], before, _entries(joint[first]))
    return result


def _joint(mdata: Any) -> AnnData:
    # A MuData keeps a mask of each modality's cells in obsm, under the modality's name.
    obsm = {key: values for key, values in mdata.obsm.items() if key not in mdata.mod}
    return AnnData(obs=mdata.obs.copy(), obsm=obsm, obsp=dict(mdata.obsp), uns=dict(mdata.uns))


def _entries(adata: AnnData) -> dict[str, dict[str, Any]]:
    return {slot: dict(getattr(adata, slot).items()) for slot in JOINT_SLOTS}


def _write_back(mdata: Any, before: dict[str, dict[str, Any]], after: dict[str, dict[str, Any]]) -> Any:
    """Only the entries that the tool has added, replaced or dropped."""

    def kept(slot: str, key: str) -> bool:
        old, new = before[slot].get(key), after[slot][key]
        return new.equals(old) if slot == "obs" else new is old

    dropped = [(slot, key) for slot in JOINT_SLOTS for key in before[slot] if key not in after[slot]]
    written = [(slot, key) for slot in JOINT_SLOTS for key in after[slot] if not kept(slot, key)]
    if taken := [key for slot, key in written if slot == "obsm" and key in mdata.mod]:
        raise ValueError(f'obsm["{taken[0]}"] marks the cells of that modality. Pass another key_added.')
    if mdata.is_view:
        if all(slot == "uns" for slot, _ in dropped + written):
            return mdata  # a plot's palette is not worth a copy of all modalities
        mdata.uns = dict(mdata.uns)  # setting a slot turns a view into an actual MuData
    for slot, key in dropped:
        del getattr(mdata, slot)[key]
    for slot, key in written:
        getattr(mdata, slot)[key] = after[slot][key]
    return mdata


def _advice(mdata: Any) -> str:
    modalities = " or ".join(f'mdata.mod["{name}"]' for name in mdata.mod)
    return (
        "(Of a MuData, scgeom reads only the joint obs, obsm and obsp. For genes, layers, or a modality's own "
        f"results, pass {modalities}.)"
    )
