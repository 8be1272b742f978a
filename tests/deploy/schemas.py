"""Check objects against the schemas that the Dask operator installs."""

from functools import cache
from importlib.resources import files

import yaml
from jsonschema import Draft4Validator

CRDS = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"


def closed(schema):
    """Refuse unknown fields, which Kubernetes may drop without a word."""
    if "items" in schema:
        return schema | {"items": closed(schema["items"])}
    if "properties" in schema:
        fields = {name: closed(field) for name, field in schema["properties"].items()}
        return schema | {"properties": fields, "additionalProperties": False}
    return schema


@cache
def schema_of(kind):
    definition = yaml.load((CRDS / f"{kind.lower()}.yaml").read_text(), yaml.CSafeLoader)["spec"]
    [version] = definition["versions"]
    return f"{definition['group']}/{version['name']}", closed(version["schema"]["openAPIV3Schema"])


def errors(manifest):
    api, schema = schema_of(manifest["kind"])
    assert manifest["apiVersion"] == api
    return _messages(schema["properties"]["spec"], manifest["spec"])


def pod_errors(pod):
    _, schema = schema_of("DaskWorkerGroup")
    return _messages(
        schema["properties"]["spec"]["properties"]["worker"]["properties"]["spec"], pod
    )


def _messages(schema, content):
    return [error.message for error in Draft4Validator(schema).iter_errors(content)]
