"""Runs in the test's guest: tells the test what it sees, and stands in for DNS, NTP and AMD's key service."""

import json
import shutil
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MOCK = "127.0.0.2"
SIMULATOR = Path("/var/lib/simulator/sev-snp")


def serve(port: int, answer: Callable[[bytes], bytes]) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((MOCK, port))
        while True:
            query, sender = server.recvfrom(4096)
            server.sendto(answer(query), sender)


def dns(query: bytes) -> bytes:
    """Every name has the mock's address."""
    question = query[12 : query.index(0, 12) + 5]
    is_a = question.endswith(b"\0\1\0\1")
    record = struct.pack(">HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(MOCK) if is_a else b""
    return query[:2] + struct.pack(">5H", 0x8180, 1, is_a, 0, 0) + question + record


def ntp(query: bytes) -> bytes:
    now = struct.pack(">Q", int((time.time() + 2_208_988_800) * 2**32) % 2**64)
    return struct.pack(">4B8x4s", 0x24, 1, 6, 0xEC, b"MOCK") + now + query[40:48] + now + now


def has_gcm() -> bool:
    with socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET) as algorithm:
        try:
            algorithm.bind(("aead", "gcm(aes)"))
        except OSError:
            return False
        return True


def facts() -> bytes:
    units = subprocess.check_output(["systemctl", "list-units", "--all", "--output=json"])
    daemon = subprocess.check_output(["systemctl", "show", "--property=MainPID", "--value", "ca2ad"], text=True).strip()
    mounts = Path(f"/proc/{int(daemon) or 1}/mounts").read_text().splitlines()
    return json.dumps(
        {
            "units": {unit["unit"]: unit["sub"] for unit in json.loads(units)},
            "daemon_mounts": {mount.split()[1]: mount.split()[3].split(",") for mount in mounts},
            "credentials": [path.name for path in Path("/run/credentials").glob("@*/*")],
            "synchronized": Path("/run/systemd/timesync/synchronized").exists(),
            "command_line": Path("/proc/cmdline").read_text(),
            "logins": [name for name in ("agetty", "getty", "login", "sulogin") if shutil.which(name)],
            "sysrq": Path("/proc/sys/kernel/sysrq").read_text().strip(),
            "agent_listens": f"0100007F:{9999:04X} 00000000:0000" in Path("/proc/net/tcp").read_text(),
            "has_gcm": has_gcm(),
        }
    ).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.endswith("/crl"):
            body = (SIMULATOR / "crl.der").read_bytes()
        elif self.path.endswith("/cert_chain"):
            body = (SIMULATOR / "certificates.pem").read_bytes().partition(b"-----END CERTIFICATE-----")[2].lstrip()
        else:
            body = facts()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


threading.Thread(target=serve, args=(53, dns)).start()
threading.Thread(target=serve, args=(123, ntp)).start()
ThreadingHTTPServer(("", 7000), Handler).serve_forever()
