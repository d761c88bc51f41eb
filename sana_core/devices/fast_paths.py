"""The switches for GPU kernels and CUDA graphs, and a record of which kernels have really run."""

import os
from dataclasses import dataclass, field


@dataclass
class FastPaths:
    kernels: bool = os.environ.get("SANA_KERNELS") != "0"
    graphs: bool = os.environ.get("SANA_GRAPHS") != "0"
    kernels_used: set[str] = field(default_factory=set)
    kernels_failed: dict[str, Exception] = field(default_factory=dict)


fast_paths = FastPaths()
