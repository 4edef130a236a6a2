"""The files of a Hugging Face model, from the hub or from a folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from obliq.errors import InputError


class Repository:
    """All files come from one commit, `revision`. A folder has none."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.revision: str | None = None
        path = self.fetch("config.json", needs_answer=True)
        if path and not Path(name).is_dir():
            self.revision = path.parent.name
        self.config: dict[str, Any] = self.read_json("config.json")
        if not self.config or not isinstance(self.config, dict):
            raise _unknown(name)

    def fetch(self, file: str, *, needs_answer: bool = False) -> Path | None:
        """None if the model has no such file.

        Offline, a file that is not cached may exist or not. With `needs_answer` that is an error.
        """
        if Path(self.name).is_dir():
            path = Path(self.name, file)
            return path if path.is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except errors.LocalEntryNotFoundError as error:
            # The cache also remembers the files that a model was found to lack.
            if not needs_answer or try_to_load_from_cache(self.name, file, revision=self.revision):
                return None
            raise InputError(
                f"Cannot download {file} of {self.name!r}, and it is not in the cache. Check the "
                "name and the network, or give a folder that holds the model."
            ) from error
        except errors.EntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise InputError(
                f"{self.name!r} is a gated model. Accept its terms on its page, and log in with "
                "`hf auth login` or set HF_TOKEN."
            ) from error
        except (errors.HFValidationError, errors.HfHubHTTPError) as error:
            raise _unknown(self.name) from error

    def first_of(self, *files: str) -> Path | None:
        return next(filter(None, map(self.fetch, files)), None)

    def read_json(self, file: str, *, needs_answer: bool = True) -> Any:
        """None if the model has no such file."""
        path = self.fetch(file, needs_answer=needs_answer)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise InputError(f"{path} is not JSON ({error}). Download the model again.") from error


def _unknown(name: str) -> InputError:
    return InputError(
        f"There is no model {name!r}. Give an ONNX file, a folder with a config.json, or the name "
        "of a Hugging Face model that you can access (OWNER/NAME). For a private one, log in "
        "with `hf auth login`."
    )
