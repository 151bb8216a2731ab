"""Every ordinary bag is read whole, and what cannot be read is named and counted."""

import shutil

import pytest
import zstandard
from mcap.writer import CompressionType, IndexType
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_typestore

from dreamzero_ros import DreamZeroError
from dreamzero_ros.data.bag import Bag
from support.storage import (
    TEXT,
    add_rows,
    open_db3,
    text_rows,
    write_db3,
    write_mcap,
    write_metadata,
)

STORAGES = pytest.mark.parametrize(
    ("write", "suffix"), [(write_mcap, ".mcap"), (write_db3, ".db3")], ids=["mcap", "sqlite"]
)


def read(path, *topics):
    """Return the numbers in a bag's texts, and its warnings as one text."""
    with Bag(path) as bag:
        messages = list(bag.messages(dict.fromkeys(topics or ["text"], TEXT)))
        assert all(int(message.data) == time for _, message, time in messages)
        return [time for _, _, time in messages], " ".join(bag.warnings)


def whole(count):
    return list(range(count)), ""


@STORAGES
@pytest.mark.parametrize("folder", ["take #2", "50% done?", "größer"])
@pytest.mark.parametrize("topic", ["/text", "text"])
def test_names_of_folders_and_relative_topics_do_not_matter(write, suffix, folder, topic, tmp_path):
    file = write(tmp_path / folder / f"bag_0{suffix}", text_rows(5, topic))
    (file.parent / f"._{file.name}").write_bytes(b"macOS")
    assert read(file.parent) == read(file) == whole(5)


@STORAGES
@pytest.mark.parametrize("metadata", [None, "wrong", "", "{", "- 1", "a: &a [*a]"])
def test_splits_are_read_whatever_the_metadata_says(write, suffix, metadata, tmp_path):
    for split in range(11):
        write(tmp_path / f"bag_{split}{suffix}", text_rows(2, start=2 * split))
    write(tmp_path / f"bag_11{suffix}", [])
    if metadata == "wrong":
        write_metadata(tmp_path, f"old_name/bag_0{suffix}")
    elif metadata is not None:
        (tmp_path / "metadata.yaml").write_text(metadata)
    assert read(tmp_path) == whole(22)


@STORAGES
def test_compressed_files_and_messages_need_no_metadata(write, suffix, tmp_path):
    first = write(tmp_path / f"bag_0{suffix}", text_rows(3))
    (tmp_path / f"{first.name}.zstd").write_bytes(zstandard.compress(first.read_bytes()))
    first.unlink()
    packed = [(*row[:3], zstandard.compress(row[3])) for row in text_rows(3, start=3)]
    write(tmp_path / f"bag_1{suffix}", packed)
    (tmp_path / f"bag_1{suffix}.zstd").write_bytes(b"begun when the recorder was killed")
    assert read(tmp_path) == whole(6)


@STORAGES
def test_files_that_were_recorded_side_by_side_are_merged(write, suffix, tmp_path):
    write(tmp_path / f"cameras{suffix}", text_rows(6, "/a")[::2])
    write(tmp_path / f"joints{suffix}", text_rows(6, "/b")[1::2])
    assert read(tmp_path, "a", "b") == whole(6)


@pytest.mark.parametrize(
    "options",
    [
        {"use_chunking": False},
        {"chunk_size": 100},
        {"chunk_size": 100, "compression": CompressionType.LZ4},
        {"chunk_size": 100, "compression": CompressionType.ZSTD, "index_types": IndexType.NONE},
        {"chunk_size": 100, "repeat_channels": False, "repeat_schemas": False},
    ],
)
def test_mcap_is_read_in_the_order_of_time_however_it_was_written(options, tmp_path):
    rows = text_rows(20) + text_rows(20, "/late", start=20)
    rows.append(rows.pop(3))
    assert read(write_mcap(tmp_path / "a.mcap", rows, **options), "text", "late") == whole(40)


def test_a_type_may_be_named_without_msg(tmp_path):
    rows = [(topic, "std_msgs/String", time, data) for topic, _, time, data in text_rows(3)]
    assert read(write_db3(tmp_path / "a.db3", rows)) == whole(3)


def test_only_the_definitions_that_are_needed_matter(tmp_path):
    kind = "control_msgs/action/GripperCommand_FeedbackMessage"
    rows = [*text_rows(3), ("/feedback", kind, 9, b"\0\1\0\0")]
    file = write_mcap(tmp_path / "a.mcap", rows, {kind: ("unknown", ""), TEXT: ("", "")})
    assert read(file) == whole(3)


@STORAGES
def test_padding_is_taken_and_bad_messages_are_counted_once(write, suffix, tmp_path):
    rows = [(*row[:3], row[3] + bytes(8)) for row in text_rows(5)]
    rows[1] = (*rows[1][:3], b"\0\1\0\0\xff")
    rows[3] = (*rows[3][:3], b"")
    with Bag(write(tmp_path / f"a{suffix}", rows)) as bag:
        for _ in range(2):
            assert [time for _, _, time in bag.messages({"text": TEXT})] == [0, 2, 4]
        (warning,) = bag.warnings
    assert "2 of the messages on /text cannot be read" in warning


@pytest.mark.parametrize("journal_mode", ["WAL", "DELETE"])
def test_a_killed_recorders_log_is_applied_and_left_as_it_is(journal_mode, tmp_path):
    database = open_db3(tmp_path / "live" / "bag_0.db3", journal_mode)
    add_rows(database, text_rows(5))
    database.execute("PRAGMA wal_checkpoint")
    add_rows(database, text_rows(5, start=5))
    database.execute("PRAGMA cache_size = 1")
    database.execute("INSERT INTO messages VALUES (NULL, 1, 10, zeroblob(1e6))")  # Uncommitted.
    bag = shutil.copytree(tmp_path / "live", tmp_path / "bag")
    database.close()
    before = {file: file.read_bytes() for file in bag.iterdir()}
    assert len(before) > 1
    assert read(bag) == whole(10)
    assert {file: file.read_bytes() for file in bag.iterdir()} == before


@pytest.mark.parametrize("tail", [b"", bytes(5000)], ids=["cut", "zeros"])
def test_a_cut_mcap_file_is_read_even_after_reindexing(tail, tmp_path):
    file = write_mcap(tmp_path / "bag_0.mcap", text_rows(100, size=100), chunk_size=1000)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2] + tail)
    write_metadata(tmp_path, file.name)
    times, warnings = read(tmp_path)
    assert times == list(range(len(times)))
    assert 40 < len(times) < 60
    assert "was cut short" in warnings


def test_a_damaged_chunk_costs_only_its_own_messages(tmp_path):
    file = write_mcap(tmp_path / "a.mcap", text_rows(100, size=100), chunk_size=1000)
    file.write_bytes(file.read_bytes().replace(b"50   ", b"05   "))
    times, warnings = read(file)
    assert 50 not in times
    assert times[-1] == 99
    assert f"{100 - len(times)} messages of 0.0 s are left out" in warnings


@pytest.mark.parametrize("damage", ["cut", "hole"])
def test_a_damaged_database_gives_what_is_whole_and_counts_it(damage, tmp_path):
    file = write_db3(tmp_path / "a.db3", text_rows(200, size=1000))
    content = file.read_bytes()
    middle = len(content) // 8192 * 4096
    rest = bytes(4096) + content[middle + 4096 :] if damage == "hole" else b""
    file.write_bytes(content[:middle] + rest)
    times, warnings = read(file)
    assert len(times) > (185 if damage == "hole" else 80)
    assert times == sorted(set(times))
    assert f"is damaged (database disk image is malformed); {len(times)} " in warnings


def test_missing_unreadable_and_copied_files_are_named(tmp_path):
    write_mcap(tmp_path / "bag_0.mcap", text_rows(5))
    write_mcap(tmp_path / "recovered.mcap", text_rows(5))
    (tmp_path / "bag_1.mcap").write_text("not a bag at all")
    write_metadata(tmp_path, "bag_0.mcap", "bag_1.mcap", "bag_2.mcap")
    times, warnings = read(tmp_path)
    assert times == list(range(5))
    for words in ("bag_1.mcap cannot be read", "lacks bag_2.mcap", "recovered.mcap is left out"):
        assert words in warnings


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.mcap.zstd", "a.bag", "a.txt"])
def test_a_file_of_another_kind_is_refused(name, tmp_path):
    (tmp_path / name).write_text("not a bag at all")
    with pytest.raises(DreamZeroError, match=f"cannot read the bag .*{name}"):
        Bag(tmp_path / name)


def test_a_ros_1_bag_is_read(tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    with Writer(tmp_path / "a.bag") as writer:
        connection = writer.add_connection("/text", TEXT, typestore=store)
        for time in range(3):
            writer.write(connection, time, store.serialize_ros1(store.types[TEXT](str(time)), TEXT))
    assert read(tmp_path / "a.bag") == whole(3)


def test_a_ros_1_bag_whose_clock_was_set_back_is_refused(tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    data = store.serialize_ros1(store.types[TEXT]("text"), TEXT)
    with Writer(tmp_path / "a.bag") as writer:
        connection = writer.add_connection("/text", TEXT, typestore=store)
        for seconds in (5, 6, 7, 2, 3, 4):
            writer.write(connection, seconds * 10**9, data)
    with pytest.raises(DreamZeroError, match="clock was set back"):
        Bag(tmp_path / "a.bag")


def test_messages_can_be_thinned_out(tmp_path):
    with Bag(write_db3(tmp_path / "a.db3", text_rows(10))) as bag:
        assert [time for _, _, time in bag.messages({"text": TEXT}, spacing=4)] == [0, 4, 8]
