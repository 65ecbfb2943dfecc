"""Redacts a runtime's error. It may quote commands, variables and paths, so only known phrases are kept."""

import errno
import os
import re

_RUNTIME_PHRASES = (
    "error mounting|chdir to cwd|invalid environment variable|unable to find user|unable to find group"
    "|executable file not found|oom-killed|deadline exceeded|no such image|no such container|no such host"
    "|port is already allocated|could not select device driver|error gathering device information"
    "|failed to initialize logging driver|bind source path does not exist|error while mounting volume"
    "|unknown or invalid runtime|cannot join network|failed to create endpoint|no available ipv4 addresses"
    "|apparmor failed to apply profile|no command specified|not found"
    # These are Go's words for system errors that the C library may word otherwise.
    "|cannot assign requested address|address already in use|cannot allocate memory|too many open files"
)
_PHRASES = {*_RUNTIME_PHRASES.split("|"), *(os.strerror(code).lower() for code in errno.errorcode)}
_CAUSES = re.compile("|".join(map(re.escape, sorted(_PHRASES, key=lambda phrase: (-len(phrase), phrase)))))


def redact_error(error: str) -> str:
    if not error:
        return ""
    causes = ": ".join(dict.fromkeys(_CAUSES.findall(error.lower())))
    return f"{causes or 'an error'} (the runtime at the site has the full text)"
