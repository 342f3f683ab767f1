"""Label tables and platform exports in, orders out.

Names load on first use, so that `Layout` can be imported without Polars.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
