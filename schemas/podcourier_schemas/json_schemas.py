"""`python -m podcourier_schemas.json_schemas FOLDER` writes the JSON Schema files from the models."""

import json
import sys
from pathlib import Path

from pydantic import BaseModel

from podcourier_schemas.messages import Ack, PodStatusRequest, Report
from podcourier_schemas.rules import RulesDocument

_MODELS: dict[str, type[BaseModel]] = {
    "pod-status-request": PodStatusRequest,
    "report": Report,
    "ack": Ack,
    "rules": RulesDocument,
}
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schema_files() -> dict[str, str]:
    return {
        f"{name}.schema.json": json.dumps(_DIALECT | model.model_json_schema(), indent=2) + "\n"
        for name, model in _MODELS.items()
    }


if __name__ == "__main__":
    for file_name, text in schema_files().items():
        Path(sys.argv[1], file_name).write_text(text)
