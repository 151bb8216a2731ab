"""Writing a bag's storage files as rosbag2 does, without the library that reads them."""

import sqlite3

import yaml
from mcap.writer import CompressionType, Writer

from support.recordings import STORE

TEXT = "std_msgs/msg/String"


def text_rows(count, topic="/text", start=0, size=0):
    """Return (topic, type, time, data) of texts that are their own times, padded to `size`."""
    string = STORE.types[TEXT]
    return [
        (topic, TEXT, time, bytes(STORE.serialize_cdr(string(str(time).ljust(size)), TEXT)))
        for time in range(start, start + count)
    ]


def write_mcap(path, rows, definitions=None, **options):
    """`definitions` gives a type's schema an encoding and a text other than the standard one."""
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        writer = Writer(file, **{"compression": CompressionType.NONE, **options})
        writer.start(profile="ros2")
        channels = {}
        for topic, kind, time, data in rows:
            if (topic, kind) not in channels:
                special = (definitions or {}).get(kind)
                encoding, text = special or ("ros2msg", STORE.generate_msgdef(kind, 2)[0])
                schema = writer.register_schema(kind, encoding, text.encode())
                channels[topic, kind] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic, kind], time, data, time)
        writer.finish()
    return path


def open_db3(path, journal_mode="MEMORY"):
    """Make Humble's tables, which hold no definitions."""
    path.parent.mkdir(exist_ok=True)
    database = sqlite3.connect(path)
    database.executescript(f"""
        PRAGMA journal_mode = {journal_mode};
        CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT UNIQUE, type TEXT);
        CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INT, timestamp INT, data BLOB);
        CREATE INDEX timestamp_idx ON messages (timestamp ASC);""")
    return database


def add_rows(database, rows):
    with database:
        for topic, kind, time, data in rows:
            database.execute("INSERT OR IGNORE INTO topics VALUES (NULL, ?, ?)", (topic, kind))
            database.execute(
                "INSERT INTO messages SELECT NULL, id, ?, ? FROM topics WHERE name = ?",
                (time, data, topic),
            )


def write_db3(path, rows):
    database = open_db3(path)
    add_rows(database, rows)
    database.close()
    return path


def write_metadata(folder, *files):
    """Write a metadata.yaml that names these files, and is wrong about all else."""
    information = {
        "version": 5,
        "storage_identifier": "unheard_of",
        "relative_file_paths": list(files),
        "message_count": 0,
        "topics_with_message_count": [],
    }
    text = yaml.safe_dump({"rosbag2_bagfile_information": information})
    (folder / "metadata.yaml").write_text(text)
