"""`python launch.py MODULE ARGS...` runs imagebuilder.inimage.MODULE, wherever this package was put.

It needs no PYTHONPATH, so it also serves as the script that ssh, torchrun or `deepspeed --no_local_rank`
starts.
"""

import runpy
import sys
from pathlib import Path

LAUNCH = str(Path(__file__).resolve())

if __name__ == "__main__":
    sys.path[0] = str(Path(LAUNCH).parents[2])
    runpy.run_module(f"imagebuilder.inimage.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
