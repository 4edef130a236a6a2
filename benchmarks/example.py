"""Runs one file of examples/, and then prints its cost and its error as a line of JSON."""

import json
import resource
import runpy
import sys
from typing import Any


def _of_arrays(private: Any, plain: Any) -> dict[str, Any]:
    return {
        "error": abs(private - plain).max().item(),
        "largest": abs(plain).max().item(),
        "same_top": bool(private.argmax() == plain.argmax()),
    }


def _of_predictions(private: Any, plain: Any) -> dict[str, Any]:
    """The error is that of the scores, and None where the float model's answer has no score."""
    ours, theirs = ([x] if isinstance(x, dict) else x for x in (private, plain))
    pairs = list(zip(ours, theirs, strict=False))
    errors = [abs(a["score"] - float(b["score"])) for a, b in pairs if "score" in b]
    agree = all(a[key] == b[key] for a, b in pairs for key in b.keys() - {"score"})
    return {"error": max(errors, default=None), "same_answers": agree and len(ours) == len(theirs)}


def main() -> None:
    # The example may read arguments of its own.
    del sys.argv[0]
    names = runpy.run_path(sys.argv[0])
    private, plain = names["private"], names["plain"]
    compare = _of_predictions if isinstance(private, list | dict) else _of_arrays
    asked = next(names[name] for name in ("secure", "result", "program") if name in names)
    result = {
        "cosine": float(names.get("cosine", 0)),
        **compare(private, plain),
        "used_torch": "torch" in sys.modules,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "stats": asked.stats.to_dict(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
