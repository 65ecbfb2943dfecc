"""The parts of a kubeconfig that podcourier reads."""

from typing import Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, model_validator


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


class Cluster(Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class _EnvVariable(Section):
    name: str
    value: str = ""


class Plugin(Section):
    command: str
    apiVersion: str = "client.authentication.k8s.io/v1"
    args: list[str] = []
    env: list[_EnvVariable] = []
    installHint: str = ""
    provideClusterInfo: bool = False


class _AuthProvider(Section):
    name: str = ""
    config: dict[str, str] = {}


class User(Section):
    token: str = ""
    tokenFile: str = ""
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: Base64Bytes = b""
    client_key: str = ""
    client_key_data: Base64Bytes = b""
    exec: Plugin | None = None
    auth_provider: _AuthProvider = Field(default_factory=_AuthProvider)
    impersonate: str = Field(default="", alias="as")
    as_groups: list[str] = []


class _KubeContext(Section):
    cluster: str = ""
    user: str = ""


class NamedSection(Section):
    """An item of `clusters`, `users` or `contexts`."""

    name: str = ""
    cluster: Cluster = Field(default_factory=Cluster)
    user: User = Field(default_factory=User)
    context: _KubeContext = Field(default_factory=_KubeContext)


class Kubeconfig(Section):
    current_context: str = ""
    clusters: list[NamedSection] = []
    users: list[NamedSection] = []
    contexts: list[NamedSection] = []
