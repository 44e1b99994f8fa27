"""From recordings to scores: the built-in detectors, plug-ins, the runner, and training."""

import lazy_loader

# The names are listed in __init__.pyi, so that a worker does not import what training needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
