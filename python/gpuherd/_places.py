import os


def helper_folder() -> bytes:
    """Where pip or the build has put the dispatcher and the other programs."""
    folder = os.path.dirname(os.path.abspath(__file__))
    while folder != "/":
        folder = os.path.dirname(folder)
        for candidate in (os.path.join(folder, "libexec/gpuherd"), folder):
            if os.path.exists(os.path.join(candidate, "gpuherd-dispatcher")):
                return os.fsencode(candidate)
    raise ImportError(f"gpuherd's programs are not installed beside {__file__}; install it again")


def command() -> bytes:
    """The `gpuherd` that belongs to this package."""
    beside = os.path.join(helper_folder(), b"gpuherd")
    return beside if os.path.exists(beside) else os.path.join(helper_folder(), b"../../bin/gpuherd")
