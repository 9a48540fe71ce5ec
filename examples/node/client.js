// A gRPC client for the Landmarks service, built from the .proto file at run time.
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTO_URL = new URL("../../proto/shapestream_proto/v1/landmarks.proto", import.meta.url);

/** Connect to `address` without TLS. The token comes from SHAPESTREAM_TOKEN. */
export function connect(address) {
  const definition = protoLoader.loadSync(fileURLToPath(PROTO_URL), {
    defaults: true,
    enums: String,
    longs: Number,
  });
  const { Landmarks } = grpc.loadPackageDefinition(definition).shapestream.v1;
  const stub = new Landmarks(address, grpc.credentials.createInsecure(), {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
  });
  const metadata = new grpc.Metadata();
  const token = process.env.SHAPESTREAM_TOKEN?.trim();
  if (token) metadata.set("authorization", `Bearer ${token}`);
  return {
    describe: () => promisify(stub.describe).call(stub, {}, metadata),
    locate: (request) => promisify(stub.locate).call(stub, request, metadata),
    locateCrops: () => stub.locateCrops(metadata),
    [Symbol.dispose]: () => stub.close(),
  };
}

/** An invalid image or batch does not fail the call: its result holds an error instead. */
export function throwIfError({ error }) {
  if (error) throw new Error(`${error.status}: ${error.message}`);
}

/** Split a flat array into rows of `length` values. */
export function toRows(values, length) {
  return Array.from({ length: values.length / length }, (_, index) =>
    values.slice(index * length, (index + 1) * length),
  );
}
