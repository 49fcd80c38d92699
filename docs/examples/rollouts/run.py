"""Eight rollouts on one repository: prepare it once, try an edit in each branch, and keep the best.

It needs the Python client, `sbx image build debian`, and root, which alone the shipped policy admits.
"""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import sandboxd

FAULTY = 're.sub(" ", "-", title)'
# In training, a model would write these.
EDITS = [
    'title.replace(" ", "-")',
    'title.lower().replace(" ", "-")',
    're.sub(r"\\W+", "-", title.lower())',
    're.sub(r"\\W+", "-", title)',
    '"-".join(re.findall(r"\\w+", title))',
    '"-".join(title.lower().replace(",", "").split())',
    '"-".join(re.findall(r"\\w+", title.lower()))',
    '"-".join(title.lower().split())',
]


async def count_passing_tests(session: sandboxd.AsyncSession) -> int:
    result = await session.exec([".venv/bin/python", "-B", "-m", "unittest", "--verbose"])
    return result.stderr.count(" ... ok\n")


async def roll_out(branch: sandboxd.AsyncSession, edit: str) -> int:
    source = (await branch.read("slug.py")).decode()
    await branch.write("slug.py", source.replace(FAULTY, edit))
    return await count_passing_tests(branch)


async def main() -> None:
    client = sandboxd.AsyncClient()
    project = Path(__file__).with_name("project")
    async with AsyncExitStack() as stack:
        async with client.session(policy="environment", cwd="/repo", files={".": project}) as prepared:
            # The slow part, such as installing dependencies, is done once for all branches.
            (await prepared.exec(["python3", "-m", "venv", "--without-pip", ".venv"])).check()
            branches = [await stack.enter_async_context(each) for each in await prepared.fork(len(EDITS))]

        scores = await asyncio.gather(*map(roll_out, branches, EDITS))
        for score, edit in zip(scores, EDITS, strict=True):
            print(f"{score} passed with {edit}")
        best = branches[scores.index(max(scores))]
        await best.snapshot("best-rollout")

        await best.exec(["rm", "slug.py"])
        print(f"After a bad step, {await count_passing_tests(best)} tests pass")
        await best.restore("best-rollout")
        print(f"After the restore, {await count_passing_tests(best)} tests pass")
    print("To see what was kept: sbx exec --policy environment --from best-rollout -- cat /repo/slug.py")


asyncio.run(main())
