import re


def slug(title: str) -> str:
    return re.sub(" ", "-", title)
