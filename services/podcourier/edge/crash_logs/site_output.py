"""Reads a container's output from the best of the sources that show its pod, and redacts it."""

from collections.abc import Sequence
from contextlib import suppress

from podcourier.edge.crash_logs.redaction import check_output_text, crash_log_text
from podcourier.edge.sources.output.reader import NoLog, Output, OutputReader, Run, time_left
from podcourier.edge.sources.source import SourceError

NO_READER = "its source has no logs. Read the runtime, the kubelet or the API server"
Readers = Sequence[tuple[str, OutputReader]]  # Each with its source's kind.


def read_output(readers: Readers, run: Run, deadline: float) -> Output:
    """A runtime is asked first. If no source has the log, the first one's reason is raised."""
    whys, ordered = [], sorted(readers, key=lambda each: not each[1].is_runtime)
    for kind, reader in ordered:
        try:
            data, environment = reader.last_lines(run, deadline)
        except SourceError as error:
            whys.append(str(error) if isinstance(error, NoLog) else f"{kind}: {error}")
            continue
        for _, other in ordered:
            if other is not reader and (other.is_runtime or not environment):
                with suppress(SourceError):
                    environment = environment + other.environment(run, deadline)
        return Output(data, environment)
    raise NoLog(whys[0] if whys else NO_READER)


def read_crash_log(readers: Readers, run: Run, patterns: Sequence[str], deadline: float) -> str:
    output = read_output(readers, run, deadline)
    if not (text := crash_log_text(output, patterns, time_left(deadline))):
        raise NoLog("it printed nothing")
    return text


def read_check_output(readers: Readers, run: Run, patterns: Sequence[str], deadline: float) -> str:
    """Raises SourceError."""
    output = next(filter(None, (reader.check_output(run, deadline) for _, reader in readers)), None)
    return check_output_text(output, patterns, time_left(deadline)) if output else ""
