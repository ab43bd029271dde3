"""What can be known of the GPU's kernels without a GPU.

Every kernel is type-checked and turned into CUDA C. That code is run on several CPU threads, where it must stay in
bounds and give Numba's results, and is compiled for an H100 by NVRTC, as CuPy would.
"""

import ctypes
import importlib
import pkgutil
import shutil
import subprocess
import threading

import numpy as np
import pytest
from support import ROOT
from support.workload import WORKLOAD, assert_same_results

import bigseg.kernels
from bigseg.kernels import jit

cupy = pytest.importorskip("cupy", reason="CuPy is needed to type-check the GPU's kernels")
TEAMS, LANES = 2, 3


def transpile(kernel, arguments):
    from cupyx.jit import _compile, _cuda_types

    types = [
        _cuda_types.CArray(a.dtype, 1, True, True) if np.ndim(a) else _cuda_types.Scalar(np.asarray(a).dtype)
        for a in arguments
    ]
    return _compile.transpile(kernel.gpu._func, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void), types


class CpuThreads:
    def __init__(self, folder):
        self.folder, self.programs, self.sources, self.lock = folder, {}, [], threading.Lock()

    def run(self, kernel, arguments):
        arguments = [a if isinstance(a, np.ndarray) else np.array(a)[()] for a in arguments]
        key = (kernel, *((a.dtype, bool(a.ndim)) for a in arguments))
        arrays = [np.asarray(a) for a in arguments]
        addresses, sizes = np.array([a.ctypes.data for a in arrays]), np.array([a.size for a in arrays])
        with self.lock:
            if key not in self.programs:
                self.programs[key] = self.build(*transpile(kernel, arguments))
            failed = self.programs[key].run(ctypes.c_void_p(addresses.ctypes.data), ctypes.c_void_p(sizes.ctypes.data))
        assert not failed, f"{kernel.function.__name__} went out of bounds"

    def build(self, result, types):
        self.sources.append(result.code)
        values = (
            f"{{({kind.child_type}*)at[{i}], size[{i}]}}" if hasattr(kind, "child_type") else f"*({kind}*)at[{i}]"
            for i, kind in enumerate(types)
        )
        call = f"{result.func_name}({', '.join(values)});"
        code = result.code.replace('#include "cupy/float16.cuh"', '#include "cuda_on_cpu.hpp"')
        code += f'extern "C" int run(char** at, long long* size) {{ return launch([&] {{ {call} }}); }}'
        library = self.folder / f"{len(self.sources)}.so"
        flags = f"-O1 -shared -fPIC -fopenmp -fwrapv -DTEAMS={TEAMS} -DLANES={LANES}".split()
        command = ["g++", *flags, f"-I{ROOT}/tests/support", "-xc++", "-", "-o", library]
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.CDLL(str(library))


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The workload's results through the CUDA C, and the runner that holds it."""
    if not shutil.which("g++"):
        pytest.skip("g++ is needed to run CUDA C on the CPU")
    threads = CpuThreads(folder := tmp_path_factory.mktemp("cuda"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("OMP_WAIT_POLICY", "passive")
        patch.setattr(jit.Kernel, "__call__", lambda kernel, *arguments: threads.run(kernel, arguments))
        patch.setattr(jit, "on_gpu", lambda array: True)
        patch.setattr(jit, "GPU_TEAMS", TEAMS)
        return {name: call("cpu") for name, call in WORKLOAD.items()}, threads


pytestmark = pytest.mark.xdist_group("cuda")


@pytest.mark.parametrize("name", WORKLOAD)
def test_the_cuda_source_gives_the_results_of_numba(emulated, name):
    assert_same_results(name, emulated[0][name], WORKLOAD[name]("cpu"))


def test_the_workload_reaches_every_kernel(emulated):
    modules = [
        importlib.import_module(m.name) for m in pkgutil.iter_modules(bigseg.kernels.__path__, "bigseg.kernels.")
    ]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, jit.Kernel)}
    assert len(kernels) > 30
    assert not [kernel.function.__name__ for kernel in kernels - {key[0] for key in emulated[1].programs}]


def test_nvidias_compiler_takes_every_kernel(emulated):
    try:
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:
        pytest.skip(f"NVRTC is not installed: {error}")
    bodies = [source.replace('#include "cupy/float16.cuh"', "") for source in emulated[1].sources]
    program = '#include "cupy/carray.cuh"\n#include "cupy/float16.cuh"\n'
    program += "".join(f"namespace k{n} {{{body}\n}}\n".replace('extern "C"', "") for n, body in enumerate(bodies))
    own = f"{cupy.__path__[0]}/_core/include"
    from cuda.pathfinder import find_nvidia_header_directory

    headers = [
        find_nvidia_header_directory("cudart"),
        own,
        f"{own}/cupy/_cccl/libcudacxx",
        f"{own}/cupy/_cccl/thrust",
        f"{own}/cupy/_cccl/cub",
    ]
    options = cupy._core.core.assemble_cupy_compiler_options(("-DCUPY_JIT_MODE", "--std=c++17"))
    nvrtc = cupy.cuda.nvrtc
    handle = nvrtc.createProgram(program, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(
            handle,
            (*options, *(f"-I{folder}" for folder in headers), "-arch=sm_90", "--device-as-default-execution-space"),
        )
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(handle))
    assert nvrtc.getCUBIN(handle).count(b"_find_passes") > 0
