"""Teaches schemathesis the media types that it cannot handle alone."""

from typing import Any

import schemathesis


# The built-in reader is found under its first name, whichever one an answer has.
@schemathesis.deserializer("text/yaml", "application/yaml")
def several_documents(_: object, response: schemathesis.Response) -> str:
    """The spec calls KEDA's manifests a string, and the built-in reader takes one document."""
    return response.content.decode()


@schemathesis.hook
def filter_case(_: object, case: schemathesis.Case[Any]) -> bool:
    """Drops the cases that break `type: string` only before they are written out."""
    # In YAML, `name: 4090` is a name. A list sent as CSV is the text `[]`.
    if case.media_type == "application/yaml":
        return case.meta is None or case.meta.generation.mode.is_positive
    return case.media_type != "text/csv" or not isinstance(case.body, list | dict)


schemathesis.serializer.alias("application/x-ndjson", "text/plain")
