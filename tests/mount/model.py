"""What the manual says should happen, with nothing of how."""

from dataclasses import dataclass, field

HOUR = 3600


@dataclass(eq=False)
class File:
    """A file of the mirror, under eof."""

    data: bytes = b""
    offset: int = 0
    was_read: bool = False

    def read(self, start, size):
        data = self.data[start : start + size]
        if start <= self.offset:
            self.offset, self.was_read = max(self.offset, start + len(data)), True
        return data

    def truncate(self, size):
        self.data, self.offset, self.was_read = self.data[:size], 0, False

    @property
    def state(self):
        return "COMPLETED" if self.was_read and self.offset == len(self.data) else "PENDING"


@dataclass(eq=False)
class Writer:
    name: str
    appends: bool
    unfinished: bytes = b""


@dataclass
class Output:
    deadline: float
    data: bytes = b""
    records: int = 0
    last_record: float = 0
    writers: set = field(default_factory=set)


class Sink:
    """Hourly directories on arrival time. Keys are (hour, name)."""

    def __init__(self, now, limit, max_records, idle):
        self.now, self.limit, self.max_records, self.idle = now, limit, max_records, idle
        self.open, self.final = {}, {}

    def close(self, key):
        self.final.setdefault(key, []).append(self.open.pop(key).data)

    def add(self, writer, record):
        key = (self.now // HOUR, writer.name)
        output = self.open.setdefault(key, Output((key[0] + 1) * HOUR - 0.001 + self.limit))
        if output.data and not output.data.endswith(b"\n"):
            output.data += b"\n"
        output.data += record
        output.records += 1
        output.last_record = self.now
        output.writers.add(writer)
        if output.records == self.max_records:
            self.close(key)

    def write(self, writer, data):
        *lines, writer.unfinished = (writer.unfinished + data).split(b"\n")
        for line in lines:
            self.add(writer, line + b"\n")

    def close_writer(self, writer):
        if writer.unfinished:
            self.add(writer, writer.unfinished)
        for key, output in list(self.open.items()):
            if writer in output.writers:
                output.writers.remove(writer)
                if not output.writers and not writer.appends:
                    self.close(key)

    def move_clock(self, now):
        self.now = now
        for key, output in list(self.open.items()):
            if now >= output.deadline or (self.idle and now >= output.last_record + self.idle):
                self.close(key)

    def flush(self):
        for key in list(self.open):
            self.close(key)
