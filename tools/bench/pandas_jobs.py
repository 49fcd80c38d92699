"""Everyday pandas work. No policy's warm-up may be written for these, or they would stop standing for users' own."""

from .contestants import Work

JOBS = [
    Work(
        "CSV and merge",
        """import io, pandas as pd
lines = "".join(f"{i},{i % 7},{i * 3.5}\\n" for i in range(200))
orders = pd.read_csv(io.StringIO("order,customer,amount\\n" + lines))
customers = pd.DataFrame({"customer": range(5), "city": ["Oslo", "Lima", "Pune", "Kobe", "Cork"]})
print(orders.merge(customers, on="customer", how="left").dropna().tail(2).to_csv(index=False), end="")""",
        "order,customer,amount,city\n198,2,693.0,Pune\n199,3,696.5,Kobe\n",
    ),
    Work(
        "Pivot table",
        """import pandas as pd
sales = pd.DataFrame({"region": ["north", "south", "west"] * 40, "year": [2023, 2024] * 60, "units": range(120)})
print(sales.pivot_table(index="region", columns="year", values="units", aggfunc="mean"))""",
        "year    2023  2024\nregion            \nnorth   57.0  60.0\nsouth   61.0  58.0\nwest    59.0  62.0\n",
    ),
    Work(
        "Dates",
        """import pandas as pd
days = pd.to_datetime([f"2024-{month:02}-{day:02}" for month in range(1, 7) for day in range(1, 29)])
monthly = pd.Series(range(len(days)), index=days).resample("MS").sum().rolling(2).mean().dropna()
print(dict(zip(monthly.index.strftime("%b"), monthly.tolist())))""",
        "{'Feb': 770.0, 'Mar': 1554.0, 'Apr': 2338.0, 'May': 3122.0, 'Jun': 3906.0}\n",
    ),
    Work(
        "Strings",
        """import pandas as pd
emails = pd.Series([" Ann@Example.com", "bob@example.ORG ", None, "ann@example.com", "n/a", "Eve@example.com"] * 30)
clean = emails.fillna("").str.strip().str.lower().drop_duplicates()
print(clean.str.extract(r"@(.+)$", expand=False).value_counts().to_json())""",
        '{"example.com":2,"example.org":1}\n',
    ),
    Work(
        "Statistics",
        """import pandas as pd
people = pd.DataFrame({"height": [150 + i % 40 for i in range(200)], "weight": [50 + i % 20 for i in range(200)]})
print(people.describe().loc[["mean", "std"]].round(1).to_dict("list"), people.corr().round(2).iloc[0, 1])""",
        "{'height': [169.5, 11.6], 'weight': [59.5, 5.8]} 0.5\n",
    ),
]
