"""Copying files so that nothing of the builder's machine comes with them: no owner, umask, date or attribute."""

import shutil
import stat
from pathlib import Path

from .failure import Failure


def copy(source: Path, target: Path) -> None:
    target.mkdir()
    for path in source.iterdir():
        mode, copied = path.lstat().st_mode, target / path.name
        if stat.S_ISLNK(mode):
            copied.symlink_to(path.readlink())
        elif stat.S_ISDIR(mode):
            copy(path, copied)
        elif stat.S_ISREG(mode):
            shutil.copyfile(path, copied)
            copied.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
        else:
            raise Failure(f"{path} is not a file, a folder or a symbolic link")
