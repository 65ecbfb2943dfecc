"""The rules for UIDs and for names of nodes, pods and namespaces. Each becomes one level of an MQTT topic."""

import re

from podcourier_schemas.limits import NAME_LENGTH

# Brokers drop a client whose topic holds a control character or a Unicode non-character.
_NON_CHARACTERS = "\ufdd0-\ufdef" + "".join(
    chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF)
)
NAME_PATTERN = f"^[^/+#\\x00-\\x1f\\x7f-\\x9f{_NON_CHARACTERS}]*$"
NAME_RULE = f"1 to {NAME_LENGTH} characters, with no /, +, # or control character"
NODE_RULE = f"a DNS subdomain: up to {NAME_LENGTH} lower-case letters, digits, - and ., such as shop-17"

_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NODE = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


def is_node_name(name: str) -> bool:
    return len(name) <= NAME_LENGTH and _NODE.fullmatch(name) is not None
