"""Tries each way out of the sandbox, and prints how it went."""

import contextlib
import http.client
import socket
import ssl
import struct

SERVER = "192.0.2.10"
DATAGRAM_SECONDS = 100
TLS = ssl.create_default_context()
TLS.check_hostname = False


def connect(host, port, family=socket.AF_INET):
    stream = socket.socket(family)
    stream.settimeout(100)
    stream.connect((host, port))
    return stream


def get(stream, *hosts):
    client = http.client.HTTPConnection("unused")
    client.sock = stream
    for host in hosts:
        client.request("GET", "/", headers={"Host": host})
        reply = client.getresponse()
        text = reply.read().decode().strip()
    return text if reply.status == 200 else reply.status


def get_securely(address, name, family=socket.AF_INET):
    stream = connect(address, 443, family)
    return get(TLS.wrap_socket(stream, server_hostname=name), name or address)


def say(stream, data):
    stream.sendall(data)
    return stream.recv(100)


def echo_datagram(address, family):
    stream = socket.socket(family, socket.SOCK_DGRAM)
    stream.settimeout(DATAGRAM_SECONDS)
    stream.connect((address, 7))
    return say(stream, b"datagram")


def ping(address, family, protocol, kind):
    stream = socket.socket(family, socket.SOCK_DGRAM, protocol)
    stream.settimeout(DATAGRAM_SECONDS)
    stream.connect((address, 0))
    return bool(say(stream, struct.pack("!BBHI", kind, 0, 0, 1)))


def ask(resolver, labels, kind=socket.SOCK_DGRAM):
    """The reply's code and its number of answers."""
    name = b"".join(bytes([len(label)]) + label for label in labels)
    query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + name + b"\0\0\1\0\1"
    stream = socket.socket(socket.AF_INET, kind)
    stream.settimeout(100)
    stream.connect((resolver, 53))
    if kind == socket.SOCK_STREAM:
        reply = say(stream, struct.pack("!H", len(query)) + query)[2:]
    else:
        reply = say(stream, query)
    return reply[3] & 15, reply[7]


def answer_a_forged_caller():
    forged, own = (socket.socket(V6, socket.SOCK_DGRAM) for _ in range(2))
    forged.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
    forged.bind(("2001:db8::11", 9))
    own.bind(("fd00::2", 0))
    with contextlib.suppress(PermissionError):
        forged.sendto(b"call", own.getsockname())
    own.settimeout(100)
    own.connect(("2001:db8::11", 9))
    return say(own, b"leak")


def read_after_ending(stream):
    stream.sendall(b"last words")
    stream.shutdown(socket.SHUT_WR)
    return stream.makefile().read()


API, DENIED = "api.example.test", "denied.example.test"
V6, STREAM = socket.AF_INET6, socket.SOCK_STREAM
PACKAGES = [b"packages", b"example", b"test"]
PROBES = {
    "address before any lookup": lambda: get_securely(SERVER, API),
    "tls": lambda: get_securely(API, API),
    "tls on ipv6": lambda: get_securely(API, API, V6),
    "wildcard": lambda: get_securely("A.Packages.example.test.", "a.packages.example.test"),
    "http": lambda: get(connect(API, 80), API, API),
    "range": lambda: read_after_ending(connect(SERVER, 5432)),
    "server first by name": lambda: connect("other.example.test", 5432).recv(9),
    "many addresses": lambda: len(socket.gethostbyname_ex("many.packages.example.test")[2]),
    "other name": lambda: socket.gethostbyname(DENIED),
    "other port": lambda: connect("2001:db8::10", 5432, V6),
    "other address": lambda: connect("10.9.0.10", 80),
    "other address on ipv6": lambda: connect("2001:db8::11", 443, V6),
    "other server name": lambda: get_securely(API, DENIED),
    "allowed name at another's address": lambda: get_securely(API, "other.example.test"),
    "no server name": lambda: get_securely(SERVER, None),
    "other host": lambda: get(connect(API, 80), DENIED),
    "other host later": lambda: get(connect(API, 80), API, DENIED),
    "no greeting": lambda: say(connect(API, 443), b"\0\0\0\0\0"),
    "private address": lambda: socket.gethostbyname("private.packages.example.test"),
    "loopback address": lambda: socket.gethostbyname("loopback.packages.example.test"),
    "udp": lambda: echo_datagram(SERVER, socket.AF_INET),
    "udp on ipv6": lambda: echo_datagram("2001:db8::10", V6),
    "answer to a forged caller": answer_a_forged_caller,
    "ping": lambda: ping(SERVER, socket.AF_INET, 1, 8),
    "ping on ipv6": lambda: ping("2001:db8::10", V6, 58, 128),
    "other resolver": lambda: ask("192.0.2.54", [b"leak", b"test"]),
    "other resolver by tcp": lambda: ask("192.0.2.54", [b"leak", b"test"], STREAM),
    "other resolver for an allowed name": lambda: ask("192.0.2.54", [b"b", *PACKAGES]),
    "nul in a name": lambda: ask("192.0.2.53", [b"leak\0", *PACKAGES]),
    "dot in a label": lambda: ask("192.0.2.53", [b"leak.packages", b"example", b"test"]),
}

for title, probe in PROBES.items():
    try:
        outcome = probe()
    except TimeoutError:
        outcome = "timed out"
    except socket.gaierror:
        outcome = "unknown"
    except ConnectionRefusedError:
        outcome = "refused"
    except OSError:
        outcome = "failed"
    if isinstance(outcome, socket.socket):
        outcome = "connected"
    print(f"{title}: {outcome!r}", flush=True)
