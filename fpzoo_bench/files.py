"""Where data and weights live, and how missing ones are fetched."""

import os
from pathlib import Path

import platformdirs

from fpzoo_bench.errors import UserError, brief

# A wheel has `conf` inside the package; a checkout has it beside the package.
_PACKAGE = Path(__file__).parent
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
DEMO_DIR = _PACKAGE / "demo"


def cache_dir() -> Path:
    return platformdirs.user_cache_path("fpzoo_bench")


def resolve_data_dir(given: str | Path | None) -> Path:
    return Path(given or os.environ.get("FPZOO_DATA_DIR") or cache_dir()).expanduser()


def fetch(url: str, path: Path, sha256: str | None) -> Path:
    """Return `path`, downloading it first if it is missing. `sha256` may be a prefix."""
    from torch.hub import download_url_to_file

    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            download_url_to_file(url, str(path), hash_prefix=sha256)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"{path.name} is missing and could not be downloaded ({brief(error)}). "
                f"Save {url} as {path}, or point data_dir at a folder that has it."
            ) from error
    return path
