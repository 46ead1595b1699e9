"""`ca2a start` with a chosen listen queue, for the benchmark: start_reference.py BACKLOG CONFIG."""

import sys

from ca2a_runtime.cli import main
from ca2a_runtime.transport.server import PeerHTTPServer

if __name__ == "__main__":
    backlog, config = sys.argv[1:]
    PeerHTTPServer.request_queue_size = int(backlog)
    sys.exit(main(["start", "--config", config]))
