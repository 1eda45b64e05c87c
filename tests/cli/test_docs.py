"""The manual's links lead somewhere, and it names every command and flag."""

import re
from pathlib import Path

import click
import pytest

from forestcoll_cli.cli.main import forestcoll

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_flag_is_in_the_manual():
    manual, context = "".join(page.read_text() for page in PAGES), click.Context(forestcoll)
    missing = [
        f"{name} {option.opts[0]}"
        for name in forestcoll.list_commands(context)
        for option in forestcoll.get_command(context, name).params
        if isinstance(option, click.Option)
        if not any(re.search(rf"(?<![\w-]){flag}(?![\w-])", manual) for flag in option.opts)
    ]
    assert missing == []
