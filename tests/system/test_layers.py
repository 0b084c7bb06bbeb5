"""A part of the source sees only the parts that it links."""

import json
import re
import shlex
import subprocess

import pytest

from herd import BUILD


def can_include(target, header):
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    command = next(e["command"] for e in entries if f"/gpuherd_{target}.dir/" in e["command"])
    words = shlex.split(re.sub(r" -o .*", " -E -x c++ -", command))
    source = f'#include "gpuherd/{header}.hpp"'
    return subprocess.run(words, input=source, text=True, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("target", "allowed", "forbidden"),
    [
        ("common", "common/error", "model/jobs/job"),
        ("scheduler", "model/scheduling/request", "dispatcher/queue/job_queue"),
        ("queue", "scheduler/scheduler", "dispatcher/store/store"),
        ("queue", "scheduler/scheduler", "agent/kernel/tiles/tile_scheduler"),
        ("agent", "scheduler/scheduler", "dispatcher/queue/job_queue"),
        ("arbiter", "scheduler/scheduler", "cli/program"),
    ],
)
def test_a_wrong_include_fails_to_build(target, allowed, forbidden):
    assert can_include(target, allowed) and not can_include(target, forbidden)
