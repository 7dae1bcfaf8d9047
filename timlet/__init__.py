"""Train small neural networks on a CPU, stop at any moment, and resume to the same bits."""

import lazy_loader

# The commands that only read files start in half the time without the layers and the trainer.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name != "sklearn"]  # `import *` must work without that extra
