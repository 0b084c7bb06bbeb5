#!/usr/bin/env python3
"""Installed as gpuherd-call. A keeper starts it; it is not meant to be run by hand."""

import os
import sys


def refuse_another_version(keepers: str) -> None:
    """This is not in the package, since the package may be the one that is too old."""
    try:
        from gpuherd._version import EXACT_VERSION as own
    except ImportError:
        own = ""
    if own != keepers:
        sys.exit(
            f"the queue runs gpuherd {keepers or 'of an earlier release'}, and {sys.executable} "
            f"has gpuherd {own or 'of an earlier release'}. Give both the same version, "
            "and run `gpuherd stop` after an upgrade"
        )


if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # This copy comes last, so that an interpreter with a whole gpuherd of its own uses that.
    sys.path.append(os.path.join(os.path.dirname(__file__), "python"))
    source, init, *version = sys.argv[1:]
    refuse_another_version("".join(version))
    from gpuherd._calls import main

    main(source, init)
