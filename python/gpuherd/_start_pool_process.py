"""What the job of an Executor's process runs."""

import os
import sys

if __name__ == "__main__":
    sys.path[:] = os.environ.pop("GPUHERD_POOL_PATH").split(os.pathsep)
    from gpuherd._pool_process import main

    main()
