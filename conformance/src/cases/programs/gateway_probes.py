"""Clients for the gateway. Each argument names one, which prints what became of it."""

import os
import socket
import ssl
import struct
import sys
import time

API = "api.example.test"
OTHER = "other.example.test"


def connect(host, port):
    return socket.create_connection((socket.gethostbyname(host), port))


def rest_of(client):
    """All that comes, and whether it ended cleanly."""
    got = b""
    try:
        while piece := client.recv(65536):
            got += piece
    except (ConnectionResetError, ssl.SSLError):
        return got, "reset"
    return got, "closed"


def request(path, host=API, headers=""):
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode()


def opened(path, headers=""):
    client = ssl.create_default_context().wrap_socket(
        connect(API, 443), server_hostname=API
    )
    bearer = f"Authorization: Bearer {os.environ['API_TOKEN']}\r\n"
    client.sendall(request(path, headers=bearer + headers))
    return client


def until(client, text):
    got = b""
    while text not in got:
        piece = client.recv(65536)
        assert piece, got
        got += piece
    return got


def echo_on_websocket():
    client = opened("/echo/socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n")
    frames = until(client, b"end").split(b"\r\n\r\n", 1)[1]
    message = b""
    while frames:
        message, frames = message + frames[2 : 2 + frames[1]], frames[2 + frames[1] :]
    return message.decode()


def echo_with_a_pause():
    """The server goes on only when it has seen that the first part came through."""
    client = opened("/echo/paused", "Connection: close\r\n")
    got = until(client, b"first")
    opened("/go-on").recv(1)
    chunks = (got + rest_of(client)[0]).split(b"\r\n\r\n")[1].split(b"\r\n")
    return b"".join(chunks[1::2]).decode()


def client_hello(name, extension=b""):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        body = outgoing.read()[9:]
    at = 35 + body[34]
    at += 2 + int.from_bytes(body[at : at + 2], "big")
    at += 1 + body[at]
    extensions = extension + body[at + 2 :]
    body = body[:at] + struct.pack("!H", len(extensions)) + extensions
    return struct.pack("!BHHI", 22, 0x301, len(body) + 4, 1 << 24 | len(body)) + body


def greet(port, *pieces):
    """Whether the server answered. Between the pieces the client hesitates."""
    client = connect(OTHER, port)
    try:
        for number, piece in enumerate(pieces):
            time.sleep(number and 2)
            client.sendall(piece)
        return "answered" if client.recv(1) else "refused"
    except OSError:
        return "refused"


def greetings():
    hidden = struct.pack("!HHBHHBH32sH32s", 0xFE0D, 74, 0, 1, 1, 7, 32, b"", 32, b"")
    denied = client_hello("denied.example.test")
    asking = request("/", "denied.example.test")
    tried = {
        "named": greet(443, client_hello(OTHER)),
        "unnamed": greet(443, client_hello(None)),
        "encrypted": greet(443, client_hello(OTHER, hidden)),
        "slow and named": greet(8443, b"\x16", client_hello(OTHER)[1:]),
        "slow tls": greet(8443, denied[:1], denied[1:]),
        "slow http": greet(8080, asking[:2], asking[2:]),
        "loose http": greet(8080, asking.replace(b" /", b"  /")),
    }
    return "\n".join(f"{name}: {outcome}" for name, outcome in tried.items())


def half_close():
    client = connect(API, 80)
    client.sendall(request("/one") + request("/two"))
    client.shutdown(socket.SHUT_WR)
    return rest_of(client)[0].count(b"hello from")


def abandon():
    client = connect(API, 80)
    client.sendall(request("/silent"))
    client.close()
    return "left"


def stream_until_its_end():
    client = connect(OTHER, 5432)
    client.recv(99)
    print("streaming", flush=True)
    return rest_of(client)[1]


def query(name):
    labels = b"".join(bytes([len(it)]) + it.encode() for it in name.split("."))
    return struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


def resolver():
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.connect(("192.0.2.53", 53))
    return client


def lookup_beside_a_dead_zone():
    """How many of the dead ones had failed by the time of the answer."""
    dead, healthy = resolver(), resolver()
    for number in range(300):
        dead.send(query(f"dead{number}.packages.example.test"))
        if number % 20 == 0:
            healthy.send(query("denied.example.test"))
            healthy.recv(512)
    healthy.send(query(API))
    answers = healthy.recv(512)[7]
    dead.setblocking(False)
    try:
        return f"{answers} answer, after a failure {dead.recv(512)}"
    except BlockingIOError:
        return f"{answers} answer, before any failure"


def repeat_a_lookup():
    client = resolver()
    for _ in range(4000):
        client.send(query(API)[:-4] + b"\0\x41\0\1")
        client.recv(512)
    return "repeated"


def use_new_destinations():
    hosts = [f"new{number}.packages.example.test" for number in range(200)]
    return len({socket.gethostbyname(host) for host in hosts})


def banners(count):
    got = 0
    for _ in range(count):
        try:
            with socket.create_connection(("192.0.2.10", 5432)) as client:
                got += client.recv(99) == b"banner\n"
        except OSError:
            pass
    return got


def many_short_connections():
    return banners(8000)


def connections_to_record():
    return banners(300)


def abandon_every_slot():
    address = socket.gethostbyname(API)
    for _ in range(1100):
        with socket.create_connection((address, 80)) as client:
            client.sendall(request("/deaf"))
            # Its answer shows that the gateway has kept up.
            banners(1)
    return banners(3)


def stall_downloads():
    """Half are read by the gateway, and half passed on."""
    clients = [connect(*to) for to in [(API, 80), (OTHER, 9000)] * 100]
    for client in clients[::2]:
        client.sendall(request("/endless"))
    for client in clients:
        client.recv(1)
    print("stalled", flush=True)
    return input()


for probe in sys.argv[1:]:
    print(globals()[probe](), flush=True)
