"""Writes all that is made from the table of job keys in model/jobs/job_keys.cpp.

Build gpuherd first. Then:

    PYTHONPATH=build/bin/python build/venv/bin/python scripts/update_key_references.py

With --check it writes nothing, and fails if a file is out of date.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuherd import _native

SOURCE = Path(__file__).resolve().parents[1]
SCHEMA_WIDTH = 110
PLACEHOLDER = {"$ref": "#/definitions/placeholder"}
WORD = {"type": ["string", "number"]}
ITEM = {"type": ["string", "integer"]}
SCHEMAS: dict[str, dict[str, Any]] = {
    "flag": {"anyOf": [{"type": "boolean"}, PLACEHOLDER]},
    "size": WORD,
    "duration": WORD,
    "word": WORD,
    "text": {"type": "string", "minLength": 1},
    "function": {"type": "string", "pattern": ".:."},
    "list": {"anyOf": [ITEM, {"type": "array", "items": ITEM}]},
    "variables": {
        "type": "object",
        "additionalProperties": {"type": ["string", "number", "boolean"]},
    },
}
PYTHON_TYPES = {
    "flag": "bool",
    "integer": "int",
    "size": "str | int",
    "duration": "Duration",
    "word": "str",
    "text": "str",
    "list": "Devices",
    "variables": "Mapping[str, object]",
}
PLURALS = {"command": "commands", "call": "calls", "steps": "steps", "kernel": "kernels"}


@dataclass
class Key:
    name: str
    form: str
    least: int
    most: int
    sorts: list[str]
    option: str | None
    is_term: bool
    is_for_pools: bool
    help: str
    details: str

    @property
    def json_member(self) -> str | None:
        unit = {"size": "_bytes", "duration": "_seconds"}.get(self.form, "")
        return self.name + unit if self.is_term else None

    @property
    def meaning(self) -> str:
        return f"{self.help}. {self.details}" if self.details else self.help


def laid_out(value: Any, indent: int = 0, taken: int = 0) -> str:
    """JSON in which all that fits on one line stands on one line."""
    line = json.dumps(value)
    if not isinstance(value, dict | list) or indent + taken + len(line) < SCHEMA_WIDTH:
        return line
    if isinstance(value, dict):
        brackets, items = "{}", [(f"{json.dumps(name)}: ", item) for name, item in value.items()]
    else:
        brackets, items = "[]", [("", item) for item in value]
    margin = " " * indent
    lines = [f"{margin}  {label}{laid_out(item, indent + 2, len(label))}" for label, item in items]
    return brackets[0] + "\n" + ",\n".join(lines) + f"\n{margin}{brackets[1]}"


def schema_of(key: Key, present: dict[str, Any]) -> dict[str, Any]:
    if key.form == "custom":
        rules = {word: rule for word, rule in present[key.name].items() if word != "description"}
    elif key.form == "integer":
        number = {"type": "integer", "minimum": key.least, "maximum": key.most}
        rules = {"anyOf": [number, PLACEHOLDER]}
    else:
        rules = SCHEMAS[key.form]
    return {"description": key.help, **rules}


def with_keys_in_schema(text: str, keys: list[Key]) -> str:
    schema = json.loads(text)
    job = schema["definitions"]["job"]
    job["properties"] = {key.name: schema_of(key, job["properties"]) for key in keys}
    return laid_out(schema) + "\n"


def manual_rows(keys: list[Key]) -> Iterator[str]:
    yield from ("", "| Key | Option | In `--json` | For | Meaning |", "|---|---|---|---|---|")
    for key in keys:
        sorts = (
            "all"
            if len(key.sorts) == len(PLURALS)
            else ", ".join(map(PLURALS.__getitem__, key.sorts))
        )
        option = f"--{key.name.replace('_', '-')} {key.option}".strip()
        cells = [key.name, None if key.option is None else option, key.json_member]
        names = " | ".join(f"`{cell}`" if cell else "" for cell in cells)
        yield f"| {names} | {sorts} | {key.meaning} |"
    yield ""


def pool_rows(keys: list[Key]) -> Iterator[str]:
    yield from ("", "| Key | Meaning for each process |", "|---|---|")
    yield from (f"| `{key.name}` | {key.help} |" for key in keys)
    yield ""


def as_roff(markdown: str) -> str:
    # A sentence that only points to a page of the manual is of no use here.
    text = re.sub(r"(\. S|; s)ee \[.*", "", markdown)
    text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text)
    return text.replace("`", "").replace("-", r"\-")


def man_options(keys: list[Key]) -> Iterator[str]:
    for key in keys:
        if key.option is None:
            continue
        name = key.name.replace("_", r"\-")
        yield ".TP"
        if key.option:
            yield rf'.BI \-\-{name} " {key.option}"'
        elif key.is_term:
            yield rf'.BR \-\-{name} ", " \-\-no\-{name}'
        else:
            yield rf".B \-\-{name}"
        yield as_roff(key.meaning) + "."


def with_block(text: str, lines: Iterator[str]) -> str:
    """Replaces what stands between the two lines that mark the generated part."""
    start = text.index("\n", text.index("Generated from the job keys")) + 1
    end = text.rindex("\n", 0, text.index("End of the generated part")) + 1
    return text[:start] + "".join(f"{line}\n" for line in lines) + text[end:]


def generated_files() -> Iterator[tuple[Path, str]]:
    keys = [Key(**row) for row in json.loads(_native.job_keys())]
    of_pools = [key for key in keys if key.is_for_pools]
    schema = SOURCE / "configs/job-file.schema.json"
    yield schema, with_keys_in_schema(schema.read_text(), keys)
    blocks = {
        "docs/reference/job-files.md": manual_rows(keys),
        "docs/reference/python.md": pool_rows(of_pools),
        "packaging/gpuherd.1": man_options(keys),
        "python/gpuherd/_terms.py": (
            f"    {key.name}: {PYTHON_TYPES[key.form]} | None" for key in of_pools
        ),
        "python/hydra_plugins/gpuherd_launcher/__init__.py": (
            f"    {key.name}: Any = None" for key in of_pools
        ),
    }
    for name, lines in blocks.items():
        yield SOURCE / name, with_block((SOURCE / name).read_text(), lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check
    stale = {path: text for path, text in generated_files() if path.read_text() != text}
    if only_checks and stale:
        sys.exit(f"out of date: {', '.join(map(str, stale))}; run {__file__}")
    for path, text in stale.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
