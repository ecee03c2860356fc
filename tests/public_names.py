"""Every public function and class, by the name under which users call it."""

import scgeom

MODULES = ["pp", "tl", "pl", "get", "datasets", "geometry", "quality", "neighbor"]
PUBLIC = {name: getattr(scgeom, name) for name in scgeom.__all__ if callable(getattr(scgeom, name))}
PUBLIC |= {
    f"{module}.{name}": value
    for module in MODULES
    for name in getattr(scgeom, module).__all__
    if (value := getattr(getattr(scgeom, module), name)) not in PUBLIC.values()
}
