import json
import shutil

import jsonschema
import pytest

from herd import SOURCE

CONFIGS = SOURCE / "configs"
SCHEMA = json.loads((CONFIGS / "job-file.schema.json").read_text())


@pytest.mark.runs_kernels
@pytest.mark.parametrize(
    "example",
    sorted(set(CONFIGS.glob("*.json")) - set(CONFIGS.glob("*.schema.json"))),
    ids=lambda path: path.stem,
)
def test_the_schema_and_the_parser_accept_each_example(herd, example):
    jsonschema.validate(json.loads(example.read_text()), SCHEMA)
    shutil.copytree(CONFIGS, herd / "configs", ignore=shutil.ignore_patterns("out"))
    assert herd.json("check", f"configs/{example.name}")["jobs"]


@pytest.mark.runs_kernels
def test_the_schema_and_the_parser_know_the_same_keys_and_faults(herd):
    known = (
        herd.call("check", herd.job_file([{"??????": 1}]), code=2)
        .stderr.split("one of: ")[1]
        .split("\n")[0]
    )
    assert sorted(known.split(", ")) == sorted(SCHEMA["definitions"]["job"]["properties"])
    for fault in [
        {"retries": -1},
        {"gpus": "two"},
        {"kernel": "sqrt"},
        {"sweep": {"a": []}},
        {"env": ["A=1"]},
    ]:
        jobs = [{"command": "true", **fault}]
        assert not jsonschema.Draft7Validator(SCHEMA).is_valid(jobs)
        herd.call("check", herd.job_file(jobs), code=2)


def test_a_file_of_too_many_values_is_refused(herd):
    text = "[" + "1," * 10_000_000 + "]"
    assert "limit of 10,000,000 values" in herd.call("check", "-", input=text, code=2).stderr
