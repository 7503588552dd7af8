"""Two processes share files in each folder that is named, and print what they saw."""

import fcntl
import mmap
import os
import sqlite3
import sys

TRANSACTIONS = 20


def spawn(work):
    """Runs `work` in a child, whose exit code is what it returns."""
    pid = os.fork()
    if pid == 0:
        os._exit(work() or 0)
    return pid


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def contend(lock):
    def attempt():
        try:
            with open("locked", "w") as second:
                lock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return 2

    def outcome():
        return {0: "granted", 2: "refused"}[exit_code(spawn(attempt))]

    with open("locked", "w") as file:
        lock(file, fcntl.LOCK_EX)
        while_held = outcome()
    print(f"{lock.__name__}: {while_held}, then {outcome()}")


def share_a_mapping():
    text = b"from the child"

    def mapping():
        with open("mapped", "r+b") as file:
            return mmap.mmap(file.fileno(), 0)

    def change():
        mapping()[:] = text

    with open("mapped", "wb") as file:
        file.write(b"." * len(text))
    with mapping() as own:
        assert own[:1] == b"."
        assert exit_code(spawn(change)) == 0
        print("mapping:", own[:].decode())


def write_a_database():
    def connect():
        return sqlite3.connect("shared.db", timeout=100, isolation_level=None)

    def write():
        database = connect()
        database.execute("select * from counter").fetchall()
        # Neither starts before both have the log and its index open.
        os.close(absent)
        os.read(everyone, 1)
        for _ in range(TRANSACTIONS):
            # An update would be lost here if the two were not kept apart.
            database.execute("begin immediate")
            [(value,)] = database.execute("select value from counter")
            database.execute("insert into log values (randomblob(3000))")
            database.execute("update counter set value = ?", [value + 1])
            database.execute("commit")

    database = connect()
    database.executescript(
        "pragma journal_mode = wal; create table log (data); create table counter as select 0 as value"
    )
    database.close()
    everyone, absent = os.pipe()
    writers = [spawn(write), spawn(write)]
    os.close(absent)
    assert [exit_code(pid) for pid in writers] == [0, 0]

    database = connect()
    questions = ["pragma journal_mode", "select count(*) from log", "select * from counter", "pragma integrity_check"]
    answers = [database.execute(question).fetchone()[0] for question in questions]
    database.close()
    print("sqlite: {}, {} rows, counter {}, {}".format(*answers))


sys.stdout.reconfigure(line_buffering=True)
for folder in sys.argv[1:]:
    os.chdir(folder)
    contend(fcntl.flock)
    contend(fcntl.lockf)
    share_a_mapping()
    write_a_database()
