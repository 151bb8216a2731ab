"""Reading rosbag2's SQLite files, including what a killed recorder left in the log."""

import shutil
import sqlite3
from array import array
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from dreamzero_ros.data.bag.storage.file import Serialized, StorageFile, full_type_name
from dreamzero_ros.data.bag.storage.stretches import Stretch, stretches_of
from dreamzero_ros.utils.files import filling, scratch_folder

_LOGS = ("-wal", "-journal")
_LONGEST_LEAP = 1 << 32
"""The most rows that are passed over in search of the end of some damage."""


class SqliteFile(StorageFile):
    """A .db3 file, which is never changed."""

    def __init__(self, path: Path, content: Path, stack: ExitStack) -> None:
        super().__init__(path)
        self._database = _connect(content, stack)
        rows = self._database.execute("SELECT id, name, type FROM topics").fetchall()
        self._topics = {key: (str(name), full_type_name(str(kind))) for key, name, kind in rows}
        self._ids, self._topic_ids, self._times = self._list_messages()
        for name, kind in self._topics.values():
            self.topics.setdefault(name, kind)
        self.stretches = stretches_of(self._topic_ids, self._times)
        with suppress(sqlite3.DatabaseError):  # Before Iron there was no such table.
            self._definitions.update(
                self._database.execute(
                    "SELECT topic_type, encoded_message_definition FROM message_definitions "
                    "WHERE encoding = 'ros2msg'"
                )
            )

    def read(self, topics: Collection[str], stretch: Stretch) -> Iterator[Serialized]:
        wanted = [number for number, (name, _) in self._topics.items() if name in topics]
        places = slice(stretch.places.start, stretch.places.stop)
        times = self._times[places]
        timely = np.flatnonzero((stretch.start <= times) & (times <= stretch.end))
        chosen = timely[np.isin(self._topic_ids[places][timely], wanted)]
        for index in places.start + chosen[np.argsort(times[chosen], kind="stable")]:
            topic, kind = self._topics[self._topic_ids[index]]
            data = b""  # It cannot be decoded, and so is counted among the bag's losses.
            with suppress(sqlite3.DatabaseError):
                query = "SELECT CAST(data AS BLOB) FROM messages WHERE id = ?"
                for (found,) in self._database.execute(query, (int(self._ids[index]),)):
                    data = found or b""
            yield Serialized(int(self._times[index]), topic, kind, data)

    def _list_messages(self) -> np.ndarray:
        """Return the ids, the topics' ids and the times of all messages, as they were written.

        The table is read in place of its index on time, which one damaged page would spoil.
        """
        listed = array("q")
        query = "SELECT id, topic_id, timestamp FROM messages WHERE id >= ? ORDER BY id"
        first = 0
        leap = 1
        damage = ""
        while leap <= _LONGEST_LEAP:
            try:
                for row in self._database.execute(query, (first,)):
                    listed.extend(array("q", row))
                    first = row[0]
                    leap = 1
                break
            except (sqlite3.DatabaseError, TypeError) as error:
                damage = str(error)
                first += leap
                leap *= 2
        rows = np.array(listed, np.int64).reshape(-1, 3)
        if damage:
            self._warn(f"is damaged ({damage}); {len(rows)} {self._of_how_many()} are read")
        return rows.T

    def _of_how_many(self) -> str:
        try:
            (count,) = self._database.execute("SELECT max(id) FROM messages").fetchone()
        except sqlite3.DatabaseError:
            return "messages from before the damage"
        return f"of its {count} messages"


def _connect(file: Path, stack: ExitStack) -> sqlite3.Connection:
    logs = [file.with_name(file.name + suffix) for suffix in _LOGS]
    logs = [log for log in logs if log.is_file() and log.stat().st_size]
    if logs:
        # SQLite must write in order to apply a log, so it is given copies.
        folder = stack.enter_context(scratch_folder())
        with filling(folder, "set TMPDIR"):
            for part in (file, *logs):
                shutil.copyfile(part, folder / part.name)
        database = sqlite3.connect(folder / file.name)
    else:
        database = sqlite3.connect(f"{file.absolute().as_uri()}?immutable=1", uri=True)
    stack.callback(database.close)
    # Without this, SQLite refuses all of a file that is shorter than its header says.
    database.execute("PRAGMA writable_schema = ON")
    return database
