"""What a host runs for a process of another host's Executor."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))
    from gpuherd import _native

    _native.run_relay()
    # The threads that copy its streams never end.
    os._exit(0)
