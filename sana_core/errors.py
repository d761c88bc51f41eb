"""The one error type, and the log that carries notices."""

import logging

log = logging.getLogger("sana_sprint")


class SanaError(Exception):
    """A problem that the user can mend. The message is one line: what, why, and what to do."""
