"""The JSON Schema of topology files. To bring the published copy up to date:

python -m forestcoll_cli.topology.language.schema > schemas/topology.schema.json
"""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from forestcoll_cli.topology.language.cluster_spec import ClusterSpec
from forestcoll_cli.topology.language.graph_spec import BoxFile, GraphFile


class WithoutNulls(GenerateJsonSchema):
    """A file leaves an optional key out; it cannot set it to null."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def topology_schema() -> dict[str, Any]:
    forms: TypeAdapter[object] = TypeAdapter(ClusterSpec | GraphFile | BoxFile)
    return {
        "$schema": WithoutNulls.schema_dialect,
        "title": "ForestColl topology",
        **forms.json_schema(schema_generator=WithoutNulls),
    }


if __name__ == "__main__":
    print(json.dumps(topology_schema(), indent=2))
