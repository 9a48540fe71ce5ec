"""The gRPC transport. Only `channels` performs I/O, once for threads and once for asyncio."""
