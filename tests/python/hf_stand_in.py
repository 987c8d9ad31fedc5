"""Stands in for `hf download`, with the folder $STAND_IN_HUB/OWNER/NAME/COMMIT for each revision.

The file `refs` beside those folders gives each branch's commit. With STAND_IN_VERSION=0.36, it
keeps only the last --include and lists no repository's files, as that version does.
"""

import argparse
import fnmatch
import json
import os
import sys
from pathlib import Path


def put(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def main():
    is_old = os.environ["STAND_IN_VERSION"] == "0.36"
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["download"])
    parser.add_argument("repository")
    parser.add_argument("files", nargs="*")
    parser.add_argument("--revision", default="main")
    parser.add_argument("--cache-dir", type=Path)
    for option in ("--include", "--exclude"):
        parser.add_argument(option, **{"nargs": "*"} if is_old else {"action": "append"})
    wanted = parser.parse_intermixed_args()
    source = Path(os.environ["STAND_IN_HUB"], wanted.repository)
    cache = wanted.cache_dir / f"models--{wanted.repository.replace('/', '--')}"
    if not source.exists():
        # When it cannot reach the hub, `hf` is content with whatever snapshot it has.
        return 0 if cache.exists() and len(wanted.files) != 1 else 1

    refs = json.loads((source / "refs").read_text())
    commit = refs.get(wanted.revision, wanted.revision)
    if not (source / commit).exists():
        return 1
    if wanted.revision in refs:
        put(cache / "refs" / wanted.revision, commit.encode())
    paths = (source / commit).rglob("*")
    names = [str(path.relative_to(source / commit)) for path in paths if path.is_file()]
    if len(wanted.files) == 1:
        if wanted.files[0] not in names:
            put(cache / ".no_exist" / commit / wanted.files[0], b"")
            return 1
    elif not is_old:
        tree = {"format_version": 1, "files": {name: {} for name in names}}
        put(cache / "trees" / f"{commit}.json", json.dumps(tree).encode())

    def matches(name, patterns):
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)

    for name in names:
        is_included = matches(name, wanted.files or wanted.include or ["*"])
        if is_included and not matches(name, wanted.exclude or []):
            put(cache / "snapshots" / commit / name, (source / commit / name).read_bytes())
    return 0


sys.exit(main())
