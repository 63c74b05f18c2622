"""Optional dependencies, and what the light install (``pip install ./runtime``) leaves out."""

import importlib
from importlib.metadata import distributions
from types import ModuleType

from teamdetr.errors import InputError

# The light install's extra for each module that it can add.
_LIGHT_EXTRAS = {
    "av": "video",
    "certifi": "video",
    "scipy": "track",
    "openvino": "openvino",
    "ai_edge_litert": "litert",
}


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if is_light_install():
            raise left_out(module, f".[{extra}]") from error
        raise InputError(
            f"This needs '{module}', which could not be imported ({error}). "
            f'Install the {extra} extra: pip install ".[{extra}]" in a checkout of teamdetr.'
        ) from error


def is_light_install() -> bool:
    return any(found.version.endswith("+runtime") for found in distributions(name="teamdetr"))


def left_out(module: str, full_install: str = ".") -> InputError:
    """For a module that the light install lacks."""
    package = module.partition(".")[0]
    lack = f"This needs '{package}', which the light install of teamdetr leaves out."
    if extra := _LIGHT_EXTRAS.get(package):
        return InputError(f'{lack} Add it: pip install "./runtime[{extra}]" in a checkout of teamdetr.')
    return InputError(
        f"{lack} It runs exported models, such as model.onnx. "
        f'For all else, install the whole package: pip install "{full_install}" in a checkout of teamdetr.'
    )
