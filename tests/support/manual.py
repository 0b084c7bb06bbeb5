"""The README and docs/, in the checkout or in an installed tree."""

import re


def pages(folder):
    return [folder / "README.md", folder / "CHANGELOG.md", *sorted((folder / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def broken_links(folder):
    return [
        f"{page.name}: {target}"
        for page in pages(folder)
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
        if not (page.parent / target).exists()
    ]
