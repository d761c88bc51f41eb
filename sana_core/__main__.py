"""`python -m sana_core`, or `python path/to/sana_core` where the current folder is not on the path."""

import importlib
import importlib.util
import os
import sys

if not __package__:
    # Run by its path, as ComfyUI's portable Python must. Python then puts this folder on the path, not its parent.
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    spec = importlib.util.spec_from_file_location("sana_core", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules["sana_core"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["sana_core"])

sys.exit(importlib.import_module(".cli", __package__ or "sana_core").main())
