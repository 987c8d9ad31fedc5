"""A listing's outputs stand beside it, each named for the command that prints it."""

from pathlib import Path

import pytest

LISTINGS = Path(__file__).resolve().parents[2] / "book" / "listings"
OUTPUTS = sorted(path for path in LISTINGS.iterdir() if path.suffix != ".lg")


@pytest.mark.parametrize("output", OUTPUTS, ids=lambda path: path.name)
def test_listing_prints_what_the_book_shows(logosc, root, output):
    listing = output.with_suffix(".lg").relative_to(root)
    assert logosc(output.suffix[1:], listing, cwd=root).stdout == output.read_text()
