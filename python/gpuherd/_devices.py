import json
import subprocess
import warnings
from typing import Any

from gpuherd._errors import Error
from gpuherd._places import command


def devices() -> list[dict[str, Any]]:
    """What `gpuherd devices --json` lists. No driver is loaded into this process."""
    listing = subprocess.run([command(), b"devices", b"--json"], capture_output=True, check=False)
    if listing.returncode != 0:
        raise Error(listing.stderr.decode(errors="replace").removeprefix("gpuherd: ").strip())
    inventory = json.loads(listing.stdout)
    for problem in inventory["problems"]:
        warnings.warn(problem, stacklevel=2)
    found: list[dict[str, Any]] = inventory["devices"]
    return found
