"""Small cameras on loopback: one speaks HTTP, the other RTSP. Both want a password."""

import base64
import io
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

PASSWORD = "s3cr@t"
_CREDENTIALS = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()


@contextmanager
def serving(scheme, *answers, certificate=None):
    """Each answer is given the socket's file, for one connection. Yields the URL and the paths asked for."""
    remaining, asked = iter(answers), []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while request := self.rfile.readline().decode().split():
                    lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                    headers = dict(line.split(": ", 1) for line in lines)
                    asked.append(request[1])
                    if not self.respond(request[0], headers):
                        return

        def respond(self, method, headers):
            def reply(status, *fields, body=""):
                start = (
                    f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}"
                    if "CSeq" in headers
                    else f"HTTP/1.0 {status}"
                )
                self.wfile.write("\r\n".join([start, *fields, "", body]).encode())

            if headers.get("Authorization") != f"Basic {_CREDENTIALS}":
                reply("401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"')
                return scheme.startswith("rtsp")
            if method == "DESCRIBE":
                sdp = "v=0\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
                sdp += "m=video 0 RTP/AVP 33\r\na=control:track\r\n"
                reply("200 OK", "Content-Type: application/sdp", f"Content-Length: {len(sdp)}", body=sdp)
            elif method == "SETUP":
                reply("200 OK", "Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            elif method == "OPTIONS":
                reply("200 OK")
            elif answer := next(remaining, None):
                if method == "PLAY":
                    reply("200 OK", "Session: 1")
                answer(self.wfile)
            else:
                reply("503 Service Unavailable")
            return method not in ("GET", "PLAY")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{scheme}://admin:{PASSWORD}@127.0.0.1:{server.server_address[1]}/live?token=s3cr", asked
        finally:
            server.shutdown()


def mjpeg(images, pause=0.02):
    def answer(socket):
        socket.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=next\r\n\r\n")
        for image in images:
            image.save(jpeg := io.BytesIO(), "JPEG", quality=95, subsampling=0)
            head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            socket.write(head.encode() + jpeg.getvalue() + b"\r\n")
            time.sleep(pause)

    return answer


def download(data, kind="application/octet-stream"):
    head = f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(data)}\r\n\r\n"
    return lambda socket: socket.write(head.encode() + data)


def without_length(data, seconds=0.0, pieces=20):
    """A file that is sent over so many seconds, and ends with the connection."""

    def answer(socket):
        socket.write(b"HTTP/1.0 200 OK\r\n\r\n")
        size = len(data) // pieces + 1
        for start in range(0, len(data), size):
            socket.write(data[start : start + size])
            time.sleep(seconds / pieces)

    return answer


def redirect(url):
    return lambda socket: socket.write(f"HTTP/1.0 302 Found\r\nLocation: {url}\r\n\r\n".encode())


def self_signed(file, name="IP:127.0.0.1"):
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=camera -addext"
    (settings := file.with_suffix(".cnf")).write_text("[req]\ndistinguished_name = req\n")
    files = "-config", settings, "-out", file, "-keyout", file.with_suffix(".key")
    subprocess.run([*command.split(), f"subjectAltName={name}", *files], check=True, capture_output=True)
    return file


def rtp(transport_stream):
    """MPEG-TS in RTP packets (RFC 2250), interleaved in the RTSP connection."""

    def answer(socket):
        for number, start in enumerate(range(0, len(transport_stream), 376)):
            packet = struct.pack(">BBHII", 0x80, 33, number, 0, 1) + transport_stream[start : start + 376]
            socket.write(b"$\0" + struct.pack(">H", len(packet)) + packet)
            time.sleep(0.005)

    return answer
