"""What the daemon and request_scope.py have to agree on."""

import signal

# In the metadata of each request of ours.
REQUEST_KEY = "cellwright_visit"
BEGUN = ".begun"
# Ignored by default. We listen for it only during our requests, so it stops no person's cell.
INTERRUPT = signal.SIGURG
# The processes that a request starts have its marker in this variable.
REQUEST_VARIABLE = "CELLWRIGHT_REQUEST"
