"""The Helm chart, rendered."""

import json

import yaml

from processes import REPOSITORY, output
from web import Json

CHART = REPOSITORY / "deploy/helm/trimtab"
REQUIRED = {"image": {"repository": "registry.example.com/trimtab"}}


def render(namespace: str, values: Json) -> list[Json]:
    command = ("helm", "template", "trimtab", f"--namespace={namespace}", "--values=-")
    text = output(*command, CHART, stdin=json.dumps(REQUIRED | values))
    return [each for each in yaml.safe_load_all(text) if each]


def find(objects: list[Json], kind: str, name: str = "trimtab") -> Json:
    [found] = [each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


def container_of(deployment: Json) -> Json:
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container
