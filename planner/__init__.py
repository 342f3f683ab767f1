"""Is another label, or several, worth its cost?

`__init__.pyi` lists the public names. Each loads on first use, so that importing the package is instant.
"""

import lazy_loader

from planner.support import forks as _forks  # noqa: F401 - it must see forks from the start

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
