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
    """A list sent as CSV is the string `[]` on the wire, so it does not break `type: string`."""
    return case.media_type != "text/csv" or not isinstance(case.body, list | dict)


schemathesis.serializer.alias("application/x-ndjson", "text/plain")
