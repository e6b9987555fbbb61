"""Folders named after their settings, so that a job that is started again finds its work."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

# Settings that change no result, beyond float rounding. A run may resume with other values.
INCIDENTAL = {"device", "batch_size", "in_flight", "engine", "check_accuracy"}
INCIDENTAL |= {"data_dir", "output_dir", "progress"}
_UNNAMED = INCIDENTAL | {"experiment", "launcher"}


def settings_digest(values: dict[str, Any]) -> str:
    essential = {key: value for key, value in values.items() if key not in INCIDENTAL}
    return hashlib.sha256(json.dumps(essential, sort_keys=True).encode()).hexdigest()[:8]


def job_folder(root: Path, values: dict[str, Any], overrides: list[str]) -> Path:
    """Equal settings share a folder, however they were typed: tables have cells in common."""
    digest = settings_digest(values)
    named = [o.lstrip("+") for o in overrides if o.lstrip("+").split("=")[0] not in _UNNAMED]
    readable = re.sub(r"[^\w=,.-]+", "_", ",".join(sorted(named)), flags=re.ASCII)[:160]
    return min(root.glob(f"*_{digest}"), default=root / f"{readable or 'default'}_{digest}")
