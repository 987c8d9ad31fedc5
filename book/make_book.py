"""Builds the book into build/book, with the catalogue of the classes that build/logosc has."""

import argparse
import json
import subprocess

from catalogue import catalogue
from picture import PICTURE, picture
from transcripts import BOOK, BUILD, PAGES, regenerated


def refresh(download: bool) -> None:
    for page in PAGES:
        old = page.read_text(encoding="utf-8")
        new = regenerated(old, download)
        if new != old:
            page.write_text(new, encoding="utf-8")
            print(f"Rewrote {page.relative_to(BOOK.parent)}")
    PICTURE.write_text(picture(), encoding="utf-8")


def build() -> None:
    registry = json.loads(subprocess.check_output([BUILD / "logosc", "classes", "--json"]))
    (BUILD / "catalogue.md").write_text(catalogue(registry["classes"]), encoding="utf-8")
    subprocess.run(["mdbook", "build", BOOK], check=True)
    print(f"Open {BUILD / 'book' / 'index.html'}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev book", description=__doc__)
    parser.add_argument(
        "--refresh", action="store_true", help="rewrite the outputs that the pages show, instead"
    )
    parser.add_argument(
        "--download", action="store_true", help="refresh those that need a model from the hub too"
    )
    options = parser.parse_args()
    if options.refresh or options.download:
        refresh(options.download)
    else:
        build()


if __name__ == "__main__":
    main()
