"""The CUDA kernels, compiled for the CPU, so that their arithmetic and indexing are tested without a GPU."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

from sana_core.devices.precision import dtype_name
from sana_core.ops.cuda import driver, nvrtc


def kernel_names(file):
    source = (nvrtc.SOURCES / file).read_text()
    decoders = re.findall(r"^DEQUANTIZE\((\w+)\)", source, re.MULTILINE)
    return re.findall(r"__global__ .*?void (\w+)\(", source) + [f"dequantize_{each}" for each in decoders]


class HostDriver:
    def __init__(self, folder):
        self.folder, self.libraries = folder, {}
        for source in nvrtc.SOURCES.glob("*.cu*"):
            shutil.copy(source, folder)
        shutil.copy(Path(__file__).with_suffix(".hpp"), folder / "ptx.cuh")

    def library(self, file, dtype):
        path = self.folder / f"{file}.{dtype_name(dtype)}.so"
        if path not in self.libraries:
            source = f'#include "{file}"\n' + "".join(
                f'extern "C" int run_{name}(Index* sizes, void** given) {{ return run_grid({name}, sizes, given); }}\n'
                for name in kernel_names(file)
            )
            flags = ["-std=c++20", "-shared", "-fPIC", "-w", f"-DSTORED={dtype_name(dtype)}", "-o", path, "-xc++", "-"]
            subprocess.run(["g++", *flags], input=source, text=True, cwd=self.folder, check=True)
            self.libraries[path] = ctypes.CDLL(path)
        return self.libraries[path]

    def launch(self, file, name, out, grid, block, *arguments):
        values = list(map(driver.as_c_value, arguments))
        sizes = (ctypes.c_uint * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        run = getattr(self.library(file, out.dtype), f"run_{name}")
        assert run(sizes, (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))) == len(values)
