"""Checks manifests against KServe's schemas, as `kubectl --validate=strict` would, without a cluster.

python scripts/check_manifests.py KSERVE_CHECKOUT deploy/kserve.yaml
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import yaml


def strict(schema: Any) -> Any:
    """Kubernetes refuses fields that a schema does not name, where JSON Schema lets them pass."""
    if isinstance(schema, list):
        return [strict(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: strict(value) for key, value in schema.items()}
    if "properties" in schema and not schema.get("x-kubernetes-preserve-unknown-fields"):
        result.setdefault("additionalProperties", False)
    return result


def faults(kserve: Path, resource: dict[str, Any]) -> Iterator[str]:
    group, version = resource["apiVersion"].split("/")
    path = kserve / f"config/crd/full/{group}_{resource['kind'].lower()}s.yaml"
    definition = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    schemas = {each["name"]: each["schema"]["openAPIV3Schema"] for each in definition["spec"]["versions"]}
    if version not in schemas:
        yield f"{resource['kind']} has no version {version}"
        return
    for error in jsonschema.Draft4Validator(strict(schemas[version])).iter_errors(resource):
        yield f"{resource['kind']}, {error.json_path}: {error.message}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kserve", type=Path)
    parser.add_argument("manifest", type=Path)
    options = parser.parse_args()
    try:
        resources = [each for each in yaml.safe_load_all(options.manifest.read_bytes()) if each]
        found = [fault for resource in resources for fault in faults(options.kserve, resource)]
    except (OSError, yaml.YAMLError) as error:
        sys.exit(str(error))
    if found:
        sys.exit("\n".join(found))
    print(f"{len(resources)} resources are valid")
