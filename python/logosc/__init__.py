"""Tensor programs in plain English, compiled to fused kernels and called on NumPy or PyTorch."""

from ._core import Error, __version__
from ._model import Chat, Model, Reply, Sampling
from ._options import CompileWarning, Options
from ._program import Program, compile, load, run
from ._tensors import CopyWarning

__all__ = [
    "Chat",
    "CompileWarning",
    "CopyWarning",
    "Error",
    "Model",
    "Options",
    "Program",
    "Reply",
    "Sampling",
    "__version__",
    "compile",
    "load",
    "run",
]
