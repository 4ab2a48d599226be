"""Settings: the table of them, where their values are found, and how those are parsed.

Every launch of the relay resolves these, so this package stays clear of slow imports. The relay
itself needs only the standard library, which is why platformdirs is imported where it is used.
"""

from cellwright.settings.parsing import invalid, policy_name, seconds, switch
from cellwright.settings.sources import configuration_file, given_values
from cellwright.settings.table import DESCRIPTIONS, SERVING_DESCRIPTIONS, Settings, resolve

__all__ = [
    "DESCRIPTIONS",
    "SERVING_DESCRIPTIONS",
    "Settings",
    "configuration_file",
    "given_values",
    "invalid",
    "policy_name",
    "resolve",
    "seconds",
    "switch",
]
