"""Stand-ins for programs that need hardware we lack.

Each checks its arguments and input files by the real program's rules and prints its format.
All their numbers are made up. They share no code or table with the suites that they test.
"""

import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def install(double, path, **settings):
    """Write an executable at `path` that runs a double. `settings` choose its version or a fault."""
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = "-I" if double == "rvs" else "-IS"  # only that one needs a package, and -S starts faster
    path.write_text(
        f"#!{sys.executable} {flags}\n"
        "import sys\n"
        f"sys.path.insert(0, {str(FOLDER)!r})\n"
        f"from {double} import main\n"
        f"sys.exit(main(sys.argv[1:], **{settings!r}))\n"
    )
    path.chmod(0o755)
    return path
