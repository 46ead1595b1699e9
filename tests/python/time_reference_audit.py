"""Prints how many TRACE records a second the reference verifies: time_reference_audit.py PATH_FILE SECONDS."""

import json
import sys
import time
from pathlib import Path

from ca2a_verify.dag import verify_trace_dag

if __name__ == "__main__":
    records = json.loads(Path(sys.argv[1]).read_text())
    keys = [record["cnf"]["jwk"] for record in records]
    verify_trace_dag(records, trusted_keys=keys)
    start, verified = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < float(sys.argv[2]):
        verify_trace_dag(records, trusted_keys=keys)
        verified += len(records)
    print(verified / elapsed)
