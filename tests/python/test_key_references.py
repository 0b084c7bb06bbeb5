import sys

from herd import PACKAGE, SOURCE, Herd


def test_what_is_generated_from_the_job_keys_is_up_to_date(herd: Herd) -> None:
    script = SOURCE / "scripts/update_key_references.py"
    env = {"PYTHONPATH": str(PACKAGE)}
    check = herd.call(script, "--check", program=sys.executable, env=env, code=None)
    assert check.returncode == 0, check.stderr
