"""Runs one file of examples/, and then prints its cost and its error as a line of JSON."""

import json
import resource
import runpy
import sys


def main() -> None:
    names = runpy.run_path(sys.argv[1])
    private, plain = names["private"], names["plain"]
    result = {
        "cosine": float(names.get("cosine", 0)),
        "error": abs(private - plain).max().item(),
        "largest": abs(plain).max().item(),
        "same_top": bool(private.argmax() == plain.argmax()),
        "used_torch": "torch" in sys.modules,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "stats": names["secure" if "secure" in names else "result"].stats.to_dict(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
