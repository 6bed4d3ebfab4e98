"""``--config``: a TOML file of a command's options."""

import tomllib
from pathlib import Path
from typing import Any

from mpips.training._options.option import OptionError


def read_config(path: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise OptionError(f"{path} is not TOML: {error}") from None
    for name, value in settings.items():
        if isinstance(value, dict) or name == "config":
            raise OptionError(
                f"{path} sets {name!r}, which is no option here; "
                "write one `flag = value` a line, with no [sections]"
            )
    return settings
