"""A private CA, and a certificate from it for loopback."""

import subprocess
from pathlib import Path


def issue(folder: Path) -> tuple[Path, Path, Path]:
    """The files of the CA's certificate, of the server's, and of the server's key."""

    def certify(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    certify("ca")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    return folder / "ca.pem", folder / "server.pem", folder / "server.key"
