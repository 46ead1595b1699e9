"""The SDK logs whole requests, events and errors. While it works on a sealed call, only its fixed words get through."""

import logging
import traceback

from ._lease import DECISION, Lease


def redact_sdk_logs() -> None:
    # A logger's filters do not apply to its children.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("a2a."):
            logging.getLogger(name).addFilter(redact)


def redact(record: logging.LogRecord) -> bool:
    if not isinstance(lease := DECISION.get(), Lease):
        return True
    # The SDK knows only of a stand-in for that refusal, and the ledger has the real one.
    if lease.mandates_refused:
        return False
    record.msg, record.args = f"{record.msg} (values withheld: the call is sealed)", ()
    if record.exc_info and (kind := record.exc_info[0]):
        record.exc_text = "".join([*traceback.format_tb(record.exc_info[2]), kind.__qualname__])
    record.exc_info = None
    return True
