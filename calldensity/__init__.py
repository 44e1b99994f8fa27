"""Call density from classifier scores and a little listening.

`read_scores` gives `Scores`, `draw` a `Review` to listen to, and `estimate` an `Estimate`.
"""

from importlib.metadata import version

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so worker processes start quickly.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "bayes"]  # it needs an extra, which `import *` must not
__version__ = version("calldensity")
