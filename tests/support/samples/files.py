"""Files that a running program reads."""

import json


def save(path, content):
    """All at once, so that no reader sees half of it. Returns the source that reads it."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    draft = path.with_name(".draft")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.rename(path)
    return f"file:{path}"
