"""Gives Python a user name and a writable home where no entrypoint did: `docker exec`, a pod's `command`.

torch._dynamo needs the name, and Triton, DeepSpeed and Hugging Face keep caches in the home.
"""

import os
import site
import sys
from contextlib import suppress

sys.path.insert(0, "/opt/imagebuilder/lib")
try:
    from imagebuilder.inimage.entrypoint.process import CannotStart
    from imagebuilder.inimage.entrypoint.user import user_variables

    with suppress(CannotStart, OSError):  # Python has to start even where nothing is writable
        given = os.environ.get("HOME")
        os.environ.update(user_variables(os.environ))
        if os.environ["HOME"] != given:  # Python has already looked there for the user's own packages
            site.USER_BASE = site.USER_SITE = None
            before = sys.path[:]
            site.addusersitepackages(None)
            added = sys.path[len(before) :]
            images = next((place for place, path in enumerate(before) if path.endswith("-packages")), 1)
            sys.path[:] = [*before[:images], *added, *before[images:]]
finally:
    # The program may have an imagebuilder of its own to import.
    del sys.path[0]
    for name in [name for name in sys.modules if name.partition(".")[0] == "imagebuilder"]:
        del sys.modules[name]
