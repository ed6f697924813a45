"""Print the fault lines that fault-lines.txt refers to, from a clone of prequel-dev/cre."""

import argparse
import hashlib
import subprocess
import sys
from pathlib import Path

REFERENCES = Path(__file__).with_name("fault-lines.txt")


def digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:12]


def rebuild(clone: Path, references: str) -> bytes:
    """Exit with a list of the references that `clone` cannot satisfy, if there are any."""
    lines, errors, unread = [], [], set()
    for row in references.splitlines():
        if row.startswith("#"):
            continue
        commit, path, length, wanted = row.split()
        shown = subprocess.run(
            ["git", "-C", clone, "show", f"{commit}:{path}"], capture_output=True, check=False
        )
        parts = (shown.stdout[start : start + int(length)] for start in range(len(shown.stdout)))
        if shown.returncode:
            unread.add(commit)
            errors.append(f"{path}: {shown.stderr.decode(errors='replace').strip()}")
        elif line := next((part for part in parts if digest(part) == wanted), None):
            lines.append(line + b"\n")
        else:
            errors.append(
                f"{path} at {commit} has no {length} bytes with the hash {wanted}; correct the list"
            )
    if unread:
        errors.append(
            f"If the clone lacks commits, run: git -C {clone} fetch origin {' '.join(sorted(unread))}"
        )
    if errors:
        sys.exit("\n".join(errors))
    return b"".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    sys.stdout.buffer.write(rebuild(parser.parse_args().clone, REFERENCES.read_text()))


if __name__ == "__main__":
    main()
