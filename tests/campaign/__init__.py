"""The fault campaign: clients work while things break, and promises are checked after each fault.

docs/reliability.md has the method. It runs as `python -m campaign`, from the tests' folder.
"""

import sys

# With this optional format checker, importing jsonschema takes over a second.
sys.modules["rfc3987_syntax"] = None
