"""On a stand-in for torch's preprocessed headers."""

import runpy

import pytest

from imagebuilder.paths import BUILT_IN

KEPT = """# 1 "/torch/include/kept.h"
namespace c10 { struct Half {}; inline float exp(float x) { return x; } }
namespace pybind11 { template <class T> struct type_caster {}; }
"""


@pytest.mark.parametrize(
    ("file", "lost", "is_hazard"),
    [
        ("lost.h", "namespace torch { namespace nn { float exp(c10::Half); } }", False),
        ("lost.h", "namespace torch { struct Module {}; bool operator==(Module, c10::Half); }", False),
        ("lost.h", "namespace torch { float exp(c10::Half); }", True),
        ("lost.h", "namespace c10 { bool operator==(Half, Half); }", True),
        ("lost.h", "namespace pybind11 { template <> struct type_caster<c10::Half> {}; }", True),
        ("lost.h", "namespace c10 { using std::exp; }", True),
        ("lost.h", "#define AT_PARALLEL_OPENMP 1", True),
        ("ATen/ops/exp.h", "namespace at { float exp(c10::Half); }", False),
        ("ATen/ops/log.h", "namespace at { float exp(c10::Half); }", True),
    ],
)
def test_what_could_be_missed_in_silence_is_reported(monkeypatch, file, lost, is_hazard):
    monkeypatch.syspath_prepend(BUILT_IN / "dockerfiles/build/compile")  # so that the script's is undone
    hazards = runpy.run_path(str(BUILT_IN / "scripts/compare_torch_headers.py"))["hazards"]
    assert bool(list(hazards(f'{KEPT}# 1 "/torch/include/{file}"\n{lost}\n', KEPT))) is is_hazard
