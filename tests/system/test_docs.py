import re
import shutil

import pytest

from herd import SOURCE
from manual import broken_links, pages

EXAMPLES = [
    pytest.param(language, text, id=f"{page.stem}-{language}")
    for page in pages(SOURCE)
    for language, text in re.findall(r"^```(json|sh)\n(.*?)^```", page.read_text(), re.M | re.S)
]


@pytest.mark.parametrize("language, text", EXAMPLES)
def test_the_examples_run(herd, language, text):
    shutil.copytree(SOURCE / "configs/kernels", herd / "kernels")
    if language == "json":
        herd.call("run", "-", input=text)
    else:
        herd.call("-ec", text, program="sh")


def test_links_lead_somewhere():
    assert broken_links(SOURCE) == []
