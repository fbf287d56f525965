"""What every layer needs: errors, text, files, secrets, the console and deadlines."""

import sys

NEEDS_LINUX = "this needs Linux; on macOS or Windows, use a Linux container or WSL"

# Elsewhere a task or session says so when it runs. On Windows these modules cannot be imported.
if sys.platform == "win32":
    print(f"rigrun: {NEEDS_LINUX}", file=sys.stderr)
    raise SystemExit(3)
