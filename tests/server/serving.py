"""The admission role as a process on loopback, with no cluster."""

from tests.offline import review_body
from tests.sandbox import Client, Process, free_port
from tests.sandbox.release import NPUGATE
from webhook.tls.certs import development_pair


class Server(Process):
    def __init__(self, folder, *flags):
        self.folder, self.port, status_port = folder, free_port(), free_port()
        self.status = Client(f"http://127.0.0.1:{status_port}")
        self.issue()
        (folder / "policy.yaml").write_text("")
        args = [NPUGATE, "serve", "admission", f"--listen=127.0.0.1:{self.port}", *flags]
        args += [f"--status-listen=127.0.0.1:{status_port}", f"--config={folder}/policy.yaml"]
        args += [f"--tls-cert={folder}/tls.crt", f"--tls-key={folder}/tls.key"]
        super().__init__("admission", args, folder / "log", ready=lambda: self.status.answers("/readyz"))

    def issue(self):
        for name, pem in zip(("ca.crt", "tls.crt", "tls.key"), development_pair(["127.0.0.1"]), strict=True):
            (self.folder / name).write_bytes(pem)
        self.client = self.new_client()

    def new_client(self):
        return Client(f"https://127.0.0.1:{self.port}", ca_file=str(self.folder / "ca.crt"))

    def review(self, manifest, route="/webhook"):
        return self.client.request("POST", route, review_body(manifest)).checked()["response"]

    def metrics(self):
        return self.status.request("GET", "/metrics").text


def serving(folder, *flags):
    server = Server(folder, *flags)
    try:
        yield server.start()
    finally:
        server.kill()
