"""Settings: their names, where they are found, and what they come to.

Every launch of the relay resolves these, so this package stays clear of slow imports. The relay
itself needs only the standard library, which is why platformdirs is imported where it is used.
"""

from cellwright.settings.names import (
    DESCRIPTIONS,
    NAMED_POLICIES,
    REPEATED,
    SERVING_DESCRIPTIONS,
    SWITCHES,
)
from cellwright.settings.parsing import invalid, policy_name, resolve, seconds, switch, wants_http
from cellwright.settings.record import Settings
from cellwright.settings.sources import configuration_file, given_values

__all__ = [
    "DESCRIPTIONS",
    "NAMED_POLICIES",
    "REPEATED",
    "SERVING_DESCRIPTIONS",
    "SWITCHES",
    "Settings",
    "configuration_file",
    "given_values",
    "invalid",
    "policy_name",
    "resolve",
    "seconds",
    "switch",
    "wants_http",
]
