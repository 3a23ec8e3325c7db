#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Usage: manual_links.py INDEX PAGE...

Prints each link of the Markdown pages that leads to no file or no heading, and each page in the
index's directory that the index does not link to. Fails if it prints anything.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub and GitLab name headings. A repeated one would get a number, so it is not used."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[str, Path, str]]:
    """Each local link: as it is written, its file and its anchor."""
    for link in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match("[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path if path else page).resolve(), anchor


def problems(index: Path, pages: list[Path]) -> Iterator[str]:
    for page in pages:
        for link, target, anchor in links(page):
            if not target.exists():
                yield f"{page}: {link}: no such file"
            elif anchor and anchor not in anchors(target):
                yield f"{page}: {link}: no such heading"
    listed = {index.resolve()} | {target for _, target, _ in links(index)}
    for page in sorted(index.parent.rglob("*.md")):
        if page.resolve() not in listed:
            yield f"{page}: not in {index}"


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    found = list(problems(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
    sys.exit("\n".join(found) or None)
