"""The JSON Schema of scenario files, with which editors complete and check them."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from .schema import Scenario

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


class _ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        """TOML has no null: such a key is left out."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        if described.get("default") is None or isinstance(described["default"], dict):
            described.pop("default", None)
        # Bounds that follow a validator keep pydantic's names.
        return {_BOUNDS.get(key, key): value for key, value in described.items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Scenario.model_json_schema(schema_generator=_ForToml)
    about = {
        "title": "peergrid scenario",
        "description": "docs/simulate/scenario.md explains each key.",
    }
    return {"$schema": _ForToml.schema_dialect} | schema | about
