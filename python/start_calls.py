#!/usr/bin/env python3
"""Installed as gpuherd-call. A keeper starts it; it is not meant to be run by hand."""

import os
import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # Last, so that an interpreter with a gpuherd of its own uses that one.
    sys.path.append(os.path.join(os.path.dirname(__file__), "python"))
    from gpuherd._calls import serve

    serve(*sys.argv[1:])
