"""`launch.py checks.importer REPORT MODULE...` imports modules in turn, and ends at the first that fails."""

import dis
import faulthandler
import json
import os
import re
import sys
from importlib import import_module
from pathlib import Path

from imagebuilder.inimage.checks.outcome import describe

# How the loader, CUDA, NVML, torch, Triton, Habana's Synapse and packages themselves miss a device.
NO_DEVICE = re.compile(
    r"lib(?:cuda|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*\W+(?:cannot (?:open|found)|not found)"
    r"|(?:not|failed to) (?:find|load|dlopen|open)\W+lib(?:cuda|nvcuvid|nvidia-[\w-]+)\.so"
    r"|driver version is insufficient|NVIDIA driver on your system is too old|driver is a stub library"
    r"|CUDA_?ERROR_?(?:NO_?DEVICE|INSUFFICIENT_?DRIVER)|cuInit failed|\bError 80[2-5]:"
    r"|NVML Shared Library Not Found|Driver Not Loaded|\b0 active drivers|synStatus.*Device"
    r"|\bno (?:(?:NVIDIA|CUDA|CUDA-capable) )+(?:driver|device|GPU)"
    r"|\bno GPUs? (?:\w+ )?(?:found|available|detected)"
    r"|(?:needs?|requires?) an? (?:NVIDIA |CUDA )?GPU|CUDA is not available|only works on NVIDIA",
    re.IGNORECASE,
)
LIBRARY_OF_TORCH = re.compile(r"lib(c10|torch)\w*\.so: cannot open")


def missed_device(error: BaseException | None) -> str:
    """The words in which the error, or one that it was raised for, misses a device or driver."""
    while error:
        if words := line_that_misses_a_device(str(error)):
            return words
        error = error.__cause__ or (error.__context__ if _was_raised_on_purpose(error) else None)
    return ""


def line_that_misses_a_device(text: str) -> str:
    return next((line.strip() for line in text.splitlines() if NO_DEVICE.search(line)), "")


def _was_raised_on_purpose(error: BaseException) -> bool:
    """By the handler of the earlier error, as against a fallback that then failed for its own reasons."""
    last, handled = error.__traceback__, error.__context__ and error.__context__.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or not handled or last.tb_frame is not handled.tb_frame:
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _import(module: str) -> None:
    """A bare extension finds torch's libraries only once torch is loaded, which its users know to do."""
    try:
        import_module(module)
    except ImportError as error:
        if not LIBRARY_OF_TORCH.match(str(error)):
            raise
        import_module("torch")
        import_module(module)


def main() -> None:
    report, modules = Path(sys.argv[1]), sys.argv[2:]
    del sys.argv[1:]  # some packages read it
    faulthandler.enable(all_threads=False)
    for done, module in enumerate(modules):
        report.write_text(json.dumps({"done": done}))
        print(f"importing {module}", flush=True)  # the last words, if it hangs
        try:
            _import(module)
        except Exception as error:
            outcome = {"done": done, "error": describe(error), "missed": missed_device(error)}
            report.write_text(json.dumps(outcome))
            break
    else:
        report.write_text(json.dumps({"done": len(modules)}))
    os._exit(0)  # a thread that a package started would keep this waiting


if __name__ == "__main__":
    main()
