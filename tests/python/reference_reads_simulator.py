"""The reference collects from a simulator and appraises the result: reference_reads_simulator.py FOLDER ROOT HEX.

FOLDER is the simulator's own, ROOT the certificate to trust and HEX the measurement to expect.
"""

import sys
from pathlib import Path

from ca2a_runtime.tee import sev_snp, tdx, tsm
from ca2a_verify.sev_snp import sev_snp_verifier
from ca2a_verify.tdx import verify_tdx_quote
from cryptography import x509

KEY = "ab" * 32
NONCE = "a nonce"


def certificates(path: Path) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(path.read_bytes())


def appraise_snp(folder: Path, roots: list[x509.Certificate], measurement: bytes) -> str:
    verify = sev_snp_verifier(
        trusted_roots=roots,
        vcek_chain=certificates(folder / "certificates.pem"),
        expected_measurement=measurement,
        min_guest_svn=0,
        require_platform=set(),
        forbid_platform=set(),
    )
    return str(verify(sev_snp.SevSnpProvider().attest(KEY, NONCE), NONCE))


def appraise_tdx(roots: list[x509.Certificate], measurement: bytes) -> str:
    report = tdx.TdxProvider().attest(KEY, NONCE)
    verify_tdx_quote(
        report.raw_evidence or b"",
        trusted_roots=roots,
        expected_mrtd=measurement,
        expected_report_data=tdx.tdx_report_data(KEY, NONCE),
    )
    return str(report.measurement)


if __name__ == "__main__":
    folder, roots, measurement = Path(sys.argv[1]), certificates(Path(sys.argv[2])), bytes.fromhex(sys.argv[3])
    # The reference only asks whether the guest's device exists, so any path that does will serve.
    tsm.TSM_REPORT_DIR = sev_snp.SEV_GUEST_DEVICE = tdx.TDX_GUEST_DEVICE = str(folder / "report")
    is_snp = (folder / "certificates.pem").exists()
    print(appraise_snp(folder, roots, measurement) if is_snp else appraise_tdx(roots, measurement))
