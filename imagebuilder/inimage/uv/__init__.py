"""Stands before uv on PATH, so that it works on the image's Python and leaves its torch alone."""
