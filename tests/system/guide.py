"""The examples of docs/kubernetes.md, so that tests follow the page itself."""

import re

import yaml

from processes import REPOSITORY
from web import Json

GUIDE = (REPOSITORY / "docs/kubernetes.md").read_text()


def block_under(heading: str, language: str) -> str:
    pattern = rf"^#+ {heading}\n.*?```{language}\n(.*?)```"
    found = re.search(pattern, GUIDE, re.DOTALL | re.MULTILINE)
    assert found, heading
    return found[1]


def yaml_under(heading: str, query_range: str = "2m") -> Json:
    """A shorter range saves waiting for it to fill."""
    return dict(yaml.safe_load(block_under(heading, "yaml").replace("[2m]", f"[{query_range}]")))
