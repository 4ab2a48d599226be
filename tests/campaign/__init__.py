"""The fault campaign: clients work while things break, and promises are checked after each fault.

docs/reference/reliability.md has the method. Run `python -m campaign` in the tests' folder.
"""

import sys

# With this optional format checker, importing jsonschema takes over a second.
sys.modules["rfc3987_syntax"] = None
