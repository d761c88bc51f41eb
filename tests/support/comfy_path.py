"""Importing this puts real ComfyUI on the path if COMFYUI_DIR is set, and the stubs otherwise."""

import os
import sys
from pathlib import Path

IS_REAL = "COMFYUI_DIR" in os.environ

sys.path.insert(0, os.environ["COMFYUI_DIR"] if IS_REAL else str(Path(__file__).parent.parent / "stubs"))
if IS_REAL:
    from comfy.cli_args import args

    args.cpu = True
