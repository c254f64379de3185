"""An extension's sources give the same objects with lean headers, on a real torch and real compilers."""

import json

import pytest

from imagebuilder.paths import BUILT_IN

# Type casters, and names that the C library, the standard library and torch all overload.
BINDING = """#include <torch/extension.h>
std::vector<torch::Tensor> halves(torch::Tensor x, std::optional<double> by, at::ScalarType type) {
  TORCH_CHECK(x.dim() > 0, "a scalar of type ", x.scalar_type());
  auto scaled = abs(x).to(type) * abs(by.value_or(-0.5)) + torch::zeros_like(x);
  return torch::split(scaled, max(x).item<int64_t>());
}
PYBIND11_MODULE(example, module) { module.def("halves", &halves); }
"""
KERNEL = """#include <torch/extension.h>
template <class T> __global__ void grow(T* x) { x[threadIdx.x] = exp(abs(x[threadIdx.x])); }
torch::Tensor grown(torch::Tensor x, float by) {
  auto y = at::mul(x, abs(by));
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(y.scalar_type(), "grow", [&] {
    grow<<<1, 32>>>(y.data_ptr<scalar_t>());
  });
  return y;
}
"""
COMPARE = """
import hashlib, json, os, subprocess, sys, sysconfig, time
from pathlib import Path
from torch.utils.cpp_extension import COMMON_NVCC_FLAGS, include_paths
from ninja_build import with_nvcc_flags
from ways import ways_to_compile

def made(command):
    start = time.monotonic()
    subprocess.run(with_nvcc_flags(command, 1), check=True)
    return hashlib.sha256(Path("out.o").read_bytes()).hexdigest(), round(time.monotonic() - start, 1)

Path(name := sys.argv[1]).write_text(sys.stdin.read())
folders = [*include_paths(), sysconfig.get_path("include"), "/usr/local/cuda/include"]
compiler = ["nvcc", *COMMON_NVCC_FLAGS, "-arch=sm_90"] if name.endswith(".cu") else ["g++"]
command = [*compiler, "-std=c++20", "-O3", *(f"-I{each}" for each in folders), "-c", name, "-o", "out.o"]
(way,) = ways_to_compile([command], {"name": "example"})
print(json.dumps({"is_lean": way.quick != way.plain, "plain": made(way.plain), "quick": made(way.quick)}))
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "text"), [("binding.cpp", BINDING), ("kernel.cu", KERNEL)], ids=["c++", "cuda"]
)
def test_lean_headers_leave_an_extensions_object_as_it_was(engine, small_image, name, text):
    scripts = [f"--volume={BUILT_IN}/dockerfiles/build/compile:/compile:ro", "--env=PYTHONPATH=/compile"]
    run = ["run", "--rm", "--interactive", "--network=none", *scripts, small_image]
    result = json.loads(engine.output(*run, "python", "-c", COMPARE, name, stdin=text))
    print(result)
    assert result["is_lean"] and result["quick"][0] == result["plain"][0]
