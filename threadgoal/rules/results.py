"""What a goal returns, and the JSON Schema that it must fit."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue, TypeAdapter
from pydantic_core import from_json, to_json
lazy import jsonschema_rs

from .refusal import Refused, at_most
from .text import gist, headline

Schema = dict[str, JsonValue]
MISFIT = "The result does not fit its schema."


def _validator(schema: Schema) -> jsonschema_rs.Validator:
    """It fetches nothing, so a reference can lead only to a part of the same schema."""
    return jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)


def _usable(schema: Schema) -> Schema:
    try:
        _validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = headline(str(error).partition("\n")[0], 300)
        raise ValueError(f"is not a JSON Schema that can be used: {cause}") from None
    return schema


ResultSchema = Annotated[Schema, at_most(32), AfterValidator(_usable)]
ResultValue = Annotated[JsonValue, at_most(256)]


def with_schema(terms: Any) -> dict[str, Any]:
    """A Python caller's terms as a signal's fields, with a schema in place of `result_type`."""
    fields = dict(terms)
    if "result_type" in fields:
        if "result_schema" in fields:
            raise Refused("invalid", "Give result_type or result_schema, not both.")
        wanted = fields.pop("result_type")
        fields["result_schema"] = wanted and TypeAdapter(wanted).json_schema()
    return fields


def fitted(schema: Schema | None, result: JsonValue) -> JsonValue:
    """The result, if it fits. Null counts as no result."""
    if schema is None:
        return result
    if result is None:
        wanted = to_json(schema).decode()
        raise Refused("invalid", f"result is missing. It must fit this JSON Schema: {wanted}")
    validator = _validator(schema)
    if isinstance(result, str) and not validator.is_valid(result):
        with suppress(ValueError):  # models often send JSON inside a string
            result = from_json(result, allow_inf_nan=False) or result
    causes = [
        f"{headline('.'.join(map(str, ['result', *error.instance_path])))}: "
        f"{gist(error.message, 200)}"
        for error in islice(validator.iter_errors(result), 3)
    ]
    if causes:
        raise Refused("invalid", f"{MISFIT} {'; '.join(causes)}")
    return result
