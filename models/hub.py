"""The files of a Hugging Face model, from the hub or from a folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from obliq.errors import InputError


class Repository:
    def __init__(self, name: str) -> None:
        self.name = name
        self.config: dict[str, Any] = self.read_json("config.json")
        if not self.config or not isinstance(self.config, dict):
            raise _unknown(name)

    def fetch(self, file: str) -> Path | None:
        """None if the model has no such file."""
        if Path(self.name).is_dir():
            path = Path(self.name, file)
            return path if path.is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file))
        except errors.LocalEntryNotFoundError as error:
            # Offline, only the configuration tells a missing model from a missing option.
            if file != "config.json":
                return None
            raise InputError(
                f"Cannot download {self.name!r}. Check the name and the network, or give a folder "
                "that holds the model."
            ) from error
        except errors.EntryNotFoundError:
            return None
        except (errors.HFValidationError, errors.HfHubHTTPError) as error:
            raise _unknown(self.name) from error

    def first_of(self, *files: str) -> Path | None:
        return next(filter(None, map(self.fetch, files)), None)

    def read_json(self, file: str) -> Any:
        """None if the model has no such file."""
        path = self.fetch(file)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise InputError(f"{path} is not JSON ({error}). Download the model again.") from error


def _unknown(name: str) -> InputError:
    return InputError(
        f"There is no model {name!r}. Give an ONNX file, a folder with a config.json, or the name "
        "of a Hugging Face model that you can access (OWNER/NAME)."
    )
