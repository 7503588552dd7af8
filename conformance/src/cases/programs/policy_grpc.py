"""A gRPC server, with TLS on 50051 and in the clear on 50052, and its client."""

import os
import queue
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def serve():
    with zipfile.ZipFile("/srv/tiny.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")

    def get(request, context):
        token = dict(context.invocation_metadata())["authorization"]
        print(request.decode(), token, flush=True)
        return token.encode()

    methods = {name: grpc.unary_unary_rpc_method_handler(get) for name in ("Get", "Erase")}
    methods["Chat"] = grpc.stream_stream_rpc_method_handler(lambda requests, _: requests)
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("test.Store", methods)])
    keys = (Path("/srv/key.pem").read_bytes(), Path("/srv/cert.pem").read_bytes())
    server.add_secure_port("[::]:50051", grpc.ssl_server_credentials([keys]))
    server.add_insecure_port("[::]:50052")
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def call():
    metadata = [("authorization", os.environ["API_TOKEN"])]
    channel = grpc.secure_channel("api.example.test:50051", grpc.ssl_channel_credentials())
    print(channel.unary_unary("/test.Store/Get")(b"get", metadata=metadata).decode())
    for each in (channel, grpc.insecure_channel("api.example.test:50052")):
        # Each message waits for the answer to the one before.
        outbox = queue.Queue()
        outbox.put(b"one")
        for message in each.stream_stream("/test.Store/Chat")(iter(outbox.get, None)):
            print(message.decode(), end=" ")
            outbox.put(b"two" if message == b"one" else None)
        try:
            each.unary_unary("/test.Store/Erase")(b"erase", metadata=metadata)
        except grpc.RpcError as error:
            print(error.code().name, error.details())


{"serve": serve, "call": call}[sys.argv[1]]()
