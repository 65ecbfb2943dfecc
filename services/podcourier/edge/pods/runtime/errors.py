"""Redacts a runtime's error. It may quote commands, variables and paths, so only known phrases are kept."""

import re

_CAUSES = re.compile(
    "error mounting|chdir to cwd|invalid environment variable|unable to find (?:user|group)"
    "|executable file not found|exec format error|no such file or directory|no such device"
    "|(?:not|is) a directory|permission denied|operation not permitted|read-only file system"
    "|no space left on device|cannot allocate memory|oom-killed|too many open files|invalid argument"
    "|port is already allocated|address already in use|could not select device driver|deadline exceeded"
)


def redact_error(error: str) -> str:
    if not error:
        return ""
    causes = ": ".join(dict.fromkeys(_CAUSES.findall(error.lower())))
    return f"{causes or 'an error'} (the runtime at the site has the full text)"
