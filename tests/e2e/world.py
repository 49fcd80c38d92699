"""A small internet for the daemon under test, in two network namespaces that nothing else can reach or leave.

The daemon's host is HOST, and its resolver asks the DNS server here. Everything else is served at OUTSIDE.
"""

import contextlib
import ctypes
import gzip
import http.server
import json
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import eventually

HOST, OUTSIDE, NEIGHBOUR = "11.0.0.1", "11.0.0.2", "11.0.0.3"
CLONE_NEWNET = 0x40000000


class Namespace:
    def __init__(self):
        self.holder = subprocess.Popen(["unshare", "--net", "--mount", "cat"], stdin=subprocess.PIPE)
        self.path = Path(f"/proc/{self.holder.pid}/ns/net")
        eventually(lambda: Path(f"/proc/{self.holder.pid}/comm").read_text() == "cat\n")
        self.wrapper = ["nsenter", "--target", str(self.holder.pid), "--net", "--mount"]
        self.run("ip link set lo up")

    def run(self, script):
        subprocess.run([*self.wrapper, "sh", "-ec", script], check=True)

    def call(self, function, *arguments):
        """Sockets that it makes belong to the namespace."""

        def inside():
            with self.path.open() as file:
                assert ctypes.CDLL(None).setns(file.fileno(), CLONE_NEWNET) == 0
            return function(*arguments)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def close(self):
        self.holder.communicate()


class Web(http.server.SimpleHTTPRequestHandler):
    """Files, and a few paths that answer in special ways."""

    protocol_version = "HTTP/1.1"

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.world.site)

    def log_message(self, *arguments):
        pass

    def body(self):
        if not self.headers.get("Transfer-Encoding", "").endswith("chunked"):
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        seen = {"at": self.server.server_address[0], "method": self.command, "path": self.path, **self.headers}
        self.server.world.requests.append(seen)
        if self.path == "/echo":  # a byte at a time, so that nothing lies within one piece
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("X-Echo", self.headers["Authorization"] or "")
            self.end_headers()
            text = json.dumps({**seen, "body": len(self.body())}).encode()
            self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in text) + b"0\r\n\r\n")
        elif self.path.startswith("/coded/"):  # with the transfer codings that follow
            codings, body = self.path.split("/")[2:], gzip.compress(b"squeezed")
            self.wfile.write(f"HTTP/1.1 200 OK\r\nTransfer-Encoding: {', '.join(codings)}\r\n\r\n".encode())
            self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if "chunked" in codings else body)
            self.close_connection = True
        elif self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        elif self.path == "/hang":
            self.rfile.read(1)
            self.server.world.requests.append("hung up")
            self.close_connection = True
        else:
            super().do_GET()

    do_POST = do_GET

    def do_CONNECT(self):
        """As an operator's own proxy."""
        self.server.world.requests.append({"method": "CONNECT", "path": self.path, **self.headers})
        with self.server.world.outside.call(
            socket.create_connection, (OUTSIDE, int(self.path.split(":")[1]))
        ) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(onward, self.connection), daemon=True).start()
            copy(self.connection, onward)
        self.close_connection = True


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Greeter(socketserver.StreamRequestHandler):
    """A protocol in which the server speaks first."""

    def handle(self):
        self.wfile.write(b"hello\n")
        self.wfile.write(self.rfile.read().upper())


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        end = query.index(0, 12) + 1
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += query[at] + 1
        name, wants_ipv4 = ".".join(labels), query[end : end + 2] == b"\0\1"
        address = self.server.world.look_up(name) if wants_ipv4 else None
        record = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + socket.inet_aton(address) if address else b""
        header = query[:2] + struct.pack("!5H", 0x8180, 1, bool(record), 0, 0)
        connection.sendto(header + query[12 : end + 4] + record, self.client_address)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # without a look-up of its own name

    def handle_error(self, request, address):
        pass


class World:
    def __init__(self, folder):
        self.site = folder / "site"
        self.site.mkdir()
        self.requests, self.lookups, self.servers = [], [], []
        self.host, self.outside = Namespace(), Namespace()
        (folder / "resolv.conf").write_text(f"nameserver {OUTSIDE}\n")
        self.host.run(f"""
            ip link add near type veth peer name far netns {self.outside.holder.pid}
            ip address add 11.0.0.9/24 dev near; ip address add {HOST}/24 dev near; ip link set near up
            mount --bind {folder}/resolv.conf /etc/resolv.conf""")
        self.outside.run(f"for a in {OUTSIDE} {NEIGHBOUR}; do ip address add $a/24 dev far; done; ip link set far up")
        self.ca_file = folder / "ca.pem"
        tls = certify(folder, "DNS:api.example.com,DNS:*.example.org")
        self.serve(self.outside, socketserver.UDPServer, (OUTSIDE, 53), Names)
        self.serve(self.outside, Server, (OUTSIDE, 2222), Greeter)
        self.serve(self.outside, Server, (OUTSIDE, 443), Web, tls)
        for namespace, address in [(self.outside, OUTSIDE), (self.outside, NEIGHBOUR), (self.host, "127.0.0.1")]:
            self.serve(namespace, Server, (address, 80), Web)

    def serve(self, namespace, kind, address, handler, tls=None):
        server = namespace.call(kind, address, handler)
        server.world = self
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        self.servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def look_up(self, name):
        self.lookups.append(name)
        if name.startswith("moving."):
            return OUTSIDE if self.lookups.count(name) == 1 else NEIGHBOUR
        return {"local": "127.0.0.1", "self": HOST, "absent": None}.get(name.partition(".")[0], OUTSIDE)

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.socket.close()
        self.host.close()
        self.outside.close()


def certify(folder, names):
    """Writes ca.pem, and gives a server's context."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for options in (
        "-subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign",
        "-subj /CN=test-server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
    ):
        subprocess.run(["openssl", *new.split(), *options.split()], cwd=folder, check=True, stderr=subprocess.DEVNULL)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context


def write_wheel(folder, name, version, files=None, requires=(), extras=()):
    os.makedirs(folder, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Provides-Extra: {each}\n" for each in extras)
    contents = {
        f"{name}.py": f"VERSION = '{version}'\ndef main(): print('{name} ran')\n",
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
        **(files or {}),
    }
    with zipfile.ZipFile(Path(folder) / f"{name}-{version}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, content in contents.items():
            wheel.writestr(path, content)
