"""A gRPC proxy in front of the real server that records requests and injects faults."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc

from shapestream_proto.v1.landmarks_pb2_grpc import add_LandmarksServicer_to_server


def abort(status, details="injected", retry_after_ms=None):
    """Return a fault that ends the call with `status`."""

    def inject(context):
        if retry_after_ms is not None:
            context.set_trailing_metadata([("retry-after-ms", str(retry_after_ms))])
        context.abort(grpc.StatusCode[status], details)

    return inject


class FaultProxy:
    """`faults[method]` has an entry per request: None, or a function of the call's context."""

    def __init__(self, stub, call_options):
        self._stub, self._call_options = stub, call_options
        self.faults, self.requests = defaultdict(list), defaultdict(list)
        self.limits = {}
        """Overrides the limits that Describe reports."""
        self.resume = threading.Event()
        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(64), options=options)
        add_LandmarksServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def stall(self, _context):
        """A fault that delays the request until `resume` is set."""
        self.resume.wait(30)

    def close(self):
        self.resume.set()
        self._server.stop(None)

    def _inject_fault(self, method, context):
        if self.faults[method] and (fault := self.faults[method].pop(0)):
            fault(context)

    def _forward_unary(self, method, request, context):
        self.requests[method].append(request)
        self._inject_fault(method, context)
        return getattr(self._stub, method)(request, **self._call_options)

    def _forward_stream(self, method, requests, context):
        def record_requests():
            try:
                for request in requests:
                    self.requests[method].append(request)
                    yield request
            except grpc.RpcError:
                return

        responses = getattr(self._stub, method)(record_requests(), **self._call_options)
        context.add_callback(responses.cancel)
        try:
            for response in responses:
                self._inject_fault(method, context)
                yield response
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def Describe(self, request, context):
        description = self._forward_unary("Describe", request, context)
        for name, value in self.limits.items():
            setattr(description.limits, name, value)
        return description

    def Locate(self, request, context):
        return self._forward_unary("Locate", request, context)

    def LocateStream(self, requests, context):
        return self._forward_stream("LocateStream", requests, context)

    def LocateCrops(self, requests, context):
        return self._forward_stream("LocateCrops", requests, context)

    def Track(self, requests, context):
        return self._forward_stream("Track", requests, context)
