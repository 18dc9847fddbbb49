"""One module for each dialect, which names its declaration `DIALECT`."""

import importlib
import pkgutil

from uncut.transcript.dialect import Dialect

DIALECTS: tuple[Dialect, ...] = tuple(
    importlib.import_module(f"{__name__}.{module.name}").DIALECT
    for module in pkgutil.iter_modules(__path__)
)
