#!/bin/sh
# A git repository goes in, with a run bit and a link. Its tests fail, the code is mended, and fix.patch comes out.
set -eu
cd "$(dirname "$0")"
repository=$(mktemp -d)
id=$(sbx session open --policy agent)
trap 'sbx session close "$id"; rm -rf "$repository"' EXIT

cp -a project/. "$repository"
git -C "$repository" init --quiet
git -C "$repository" add .
sbx session cp "$repository/." "$id:repo"
in_repo() { sbx session exec "$id" --cwd repo -- "$@"; }

in_repo git commit --quiet --message "As it came"
in_repo ./check || true
sbx session run "$id" - <<'PYTHON'
from pathlib import Path
file = Path("repo/median.py")
middle = "(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2"
file.write_text(file.read_text().replace("ordered[len(ordered) // 2]", middle));
PYTHON
in_repo ./check
in_repo git diff >fix.patch
