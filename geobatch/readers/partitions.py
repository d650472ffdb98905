"""The columns that Hive-style folders stand for, as in year=2019/."""

import re
from urllib.parse import unquote


def partition_values(url: str, root: str = "") -> dict[str, str]:
    """Return those of the folders below `root`. A missing value is empty."""
    fixed = re.split(r"[*?]", root)[0]
    folders = url[len(fixed) if fixed == root else fixed.rfind("/") :].split("/")[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
