#!/bin/sh
# A CSV goes in. A table and a chart come out, as out/value.html and out/display-1.png.
set -eu
cd "$(dirname "$0")"
id=$(sbx session open --policy data)
trap 'sbx session close "$id"' EXIT

sbx session cp sales.csv "$id:"
sbx session run "$id" -c 'import pandas; sales = pandas.read_csv("sales.csv"); sales.shape'
sbx session run "$id" -o out - <<'PYTHON'
sales["revenue"] = sales["units"] * sales["price"]
revenue = sales.pivot_table("revenue", "month", "product", "sum")
revenue.plot.bar(title="Revenue by month", ylabel="Revenue", rot=0, figsize=(6, 3))
revenue.assign(total=revenue.sum(axis="columns"))
PYTHON
