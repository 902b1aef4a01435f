"""The fields of every kind that runs a container, and the pod template that they make."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, GetJsonSchemaHandler, WithJsonSchema, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest
from reconciler.core.quantities import QUANTITY
from reconciler.spec.model import DnsLabel, DnsName, FieldError, LabelKey, LabelValue, Model, Word, describe

MAIN = "main"

PortNumber = Annotated[int, Field(ge=1, le=65535)]


class Shorthand(Model):
    """A model that can also be written as one scalar."""

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        generated = handler(schema)
        handler.resolve_ref_schema(generated)["type"] = ["object", "string", "integer"]
        return generated

    def written(self) -> Manifest:
        return self.model_dump(exclude_none=True)


class Port(Shorthand):
    """8080, "53/UDP", or a map."""

    container_port: PortNumber
    name: Annotated[DnsLabel, Field(max_length=15)] | None = None
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    host_port: PortNumber | None = None

    @classmethod
    def expand_shorthand(cls, written: Any) -> Any:
        if isinstance(written, dict):
            return {"containerPort" if key == "port" else key: value for key, value in written.items()}
        number, _, protocol = str(written).partition("/")
        if not (number.isascii() and number.isdigit()):
            raise ValueError('not a port; write 8080, "53/UDP" or {containerPort: 8080, name: http}')
        return {"containerPort": int(number[:9]), "protocol": protocol.upper() or None}


class Mount(Shorthand):
    """A map, or a folder of the node as "/var/log", "/var/log:ro" or "/var/log:/host/log:ro"."""

    mount_path: Word
    """Where the container sees it; also spelt `path`."""
    host_path: Word | None = None
    config_map: DnsName | None = None
    secret: DnsName | None = None
    persistent_volume_claim: DnsName | None = None
    empty_dir: dict[str, Any] | None = None
    sub_path: Word | None = None
    read_only: bool = False
    name: DnsLabel | None = None

    @classmethod
    def expand_shorthand(cls, written: Any) -> Any:
        if isinstance(written, str):
            *paths, mode = (
                written.split(":") if written.endswith((":ro", ":rw")) else (*written.split(":"), "rw")
            )
            if len(paths) > 2 or not all(path.startswith("/") for path in paths):
                raise ValueError('not a mount; write "/on/node:/in/container:ro" or a map')
            return {"hostPath": paths[0], "mountPath": paths[-1], "readOnly": mode == "ro"}
        if isinstance(written, dict):
            renamed = {"mountPath" if key == "path" else key: value for key, value in written.items()}
            return {"mountPath": written.get("hostPath")} | renamed
        return written

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self._sources()) != 1:
            raise ValueError(
                "needs exactly one of hostPath, configMap, secret, persistentVolumeClaim, emptyDir"
            )
        return self

    def _sources(self) -> Manifest:
        sources = {
            "hostPath": self.host_path and {"path": self.host_path},
            "configMap": self.config_map and {"name": self.config_map},
            "secret": self.secret and {"secretName": self.secret},
            "persistentVolumeClaim": self.persistent_volume_claim
            and {"claimName": self.persistent_volume_claim},
            "emptyDir": self.empty_dir,
        }
        return {kind: source for kind, source in sources.items() if source is not None}

    def volume(self) -> Manifest:
        return {"name": self.name or derived_name(self.mount_path), **self._sources()}

    def volume_mount(self) -> Manifest:
        options = self.model_dump(include={"mount_path", "sub_path", "read_only"}, exclude_defaults=True)
        return {"name": self.volume()["name"], **options}


class Toleration(Shorthand):
    """A map, a taint as kubectl spells it ("gpu=true:NoSchedule", "gpu"), or "*" for every taint."""

    key: LabelKey | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None

    @classmethod
    def expand_shorthand(cls, written: Any) -> Any:
        if not isinstance(written, str):
            return written
        taint, _, effect = written.partition(":")
        key, equals, value = taint.partition("=")
        match = {"operator": "Equal", "value": value} if equals else {"operator": "Exists"}
        return {"key": None if key == "*" else key, "effect": effect or None, **match}


class KeyRef(Model):
    name: DnsName
    key: Word
    optional: bool | None = None


class EnvSource(Model):
    value: str | None = None
    secret_key_ref: KeyRef | None = None
    config_map_key_ref: KeyRef | None = None
    field_ref: dict[str, str] | None = None
    resource_field_ref: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("needs text or exactly one source, such as secretKeyRef")
        return self

    def variable(self, name: str) -> Manifest:
        source = self.model_dump(exclude_none=True)
        return {"name": name} | (source if "value" in source else {"valueFrom": source})


def _env_value(written: Any) -> Any:
    if isinstance(written, dict):
        return written["valueFrom"] if written.keys() == {"valueFrom"} else written
    if not isinstance(written, str):
        raise ValueError(f"must be text, not {describe(written)}; put it in quotes")
    return {"value": written}


EnvValue = Annotated[EnvSource, BeforeValidator(_env_value, json_schema_input_type=str | EnvSource)]


def _quantity(written: Any) -> str:
    text = repr(written) if describe(written) == "a number" else written
    if not (isinstance(text, str) and QUANTITY.fullmatch(text)):
        raise ValueError("not a quantity; write 2, 500m, 512Mi or 2Gi")
    return text


Quantity = Annotated[
    str,
    BeforeValidator(_quantity),
    WithJsonSchema({"type": ["string", "number"], "examples": ["500m", "2Gi"]}),
]


class Resources(Model):
    requests: dict[str, Quantity] | None = None
    limits: dict[str, Quantity] | None = None


class TemplateMetadata(Model):
    labels: dict[LabelKey, LabelValue] | None = None
    annotations: dict[LabelKey, str] | None = None


class PodTemplate(Model):
    metadata: TemplateMetadata | None = None
    spec: dict[str, Any] | None = None


class ContainerOptions(Model):
    image: Word | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    env: dict[Word, EnvValue] = {}
    """Each value is text, or a source such as {secretKeyRef: {name: db, key: password}}."""
    env_from: list[dict[str, Any]] | None = None
    ports: list[Port] = []
    resources: Resources | None = None
    mounts: list[Mount] = []
    tolerations: list[Toleration] = []
    pod_template: PodTemplate | None = None
    """Anything else, merged over the generated pod by name. The container is `main`."""

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        if len({(port.container_port, port.protocol) for port in self.ports}) < len(self.ports):
            raise FieldError("ports", "a port is listed twice")
        if len({mount.mount_path for mount in self.mounts}) < len(self.mounts):
            raise FieldError("mounts", "two mounts have the same path")
        return self

    def container_ports(self) -> list[Manifest]:
        return [port.written() for port in self.ports]

    def pod(self, labels: dict[str, str], spec: Manifest | None = None) -> Manifest:
        """The pod template. `podTemplate` wins over `spec`, but never over the selector's `labels`."""
        container = {
            "name": MAIN,
            "image": self.image,
            "command": self.command,
            "args": self.args,
            "env": [source.variable(name) for name, source in self.env.items()],
            "envFrom": self.env_from,
            "ports": self.container_ports(),
            "resources": self.resources and self.resources.model_dump(exclude_none=True),
            "volumeMounts": [mount.volume_mount() for mount in self.mounts],
        }
        generated = {
            "containers": [_filled(container)],
            "volumes": list({volume["name"]: volume for volume in map(Mount.volume, self.mounts)}.values()),
            "tolerations": [toleration.written() for toleration in self.tolerations],
        }
        pod = {"metadata": {}, "spec": merge_by_name(_filled(generated), spec or {})}
        if self.pod_template:
            pod = merge_by_name(pod, self.pod_template.model_dump(exclude_none=True))
        return dict(merge_by_name(pod, {"metadata": {"labels": labels}} if labels else {}))


class Container(ContainerOptions):
    image: Word


def _filled(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value}


_IDENTITY_OF_ITEMS = {"volumeMounts": "mountPath", "ports": "containerPort"}


def merge_by_name(base: Any, over: Any, field: str = "") -> Any:
    """Maps merge by key and lists of named things by name; tolerations add up; anything else is replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        merged = base | {key: merge_by_name(base.get(key), value, key) for key, value in over.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list):
        if field == "tolerations":
            return base + [item for item in over if item not in base]
        key = _IDENTITY_OF_ITEMS.get(field, "name")
        if all(isinstance(item, dict) and isinstance(item.get(key), str | int) for item in base + over):
            by_name = {(item[key], item.get("protocol", "TCP")): item for item in base}
            for item in over:
                name = item[key], item.get("protocol", "TCP")
                # A variable or a volume has one source, so it is replaced whole.
                by_name[name] = (
                    item if field in ("env", "volumes") else merge_by_name(by_name.get(name), item)
                )
            return list(by_name.values())
    return over
