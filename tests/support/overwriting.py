"""The ways in which people replace a model file."""

import os


def in_place(path, data):
    """As cp does: the file is emptied first."""
    path.write_bytes(data)


def keeping_its_time(path, data):
    status = path.stat()
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def by_rename(path, data):
    path.with_name("new").write_bytes(data)
    path.with_name("new").replace(path)


OVERWRITES = [in_place, keeping_its_time, by_rename]
