// Print one line of JSON per face crop: node locate-crops.js HOST:PORT FILE SIZE
// FILE holds gray crops of SIZE x SIZE bytes back to back, as NumPy's `crops.tofile` writes them.
import { createReadStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { connect, throwIfError, toRows } from "./client.js";

const MAX_BATCH_SIZE = 256;
const HEADER_BYTES = 1024;

const [address, path, sizeArgument] = process.argv.slice(2);
const size = Number(sizeArgument);
if (!(Number.isInteger(size) && size > 0)) throw new Error(`invalid SIZE: ${sizeArgument}`);
using client = connect(address);

const { limits } = await client.describe();
const cropBytes = size * size;
const maxCount = Math.floor((limits.messageBytes - HEADER_BYTES) / cropBytes);
const batchSize = Math.max(Math.min(MAX_BATCH_SIZE, limits.cropsPerMessage, maxCount), 1);

async function* readBatches() {
  for await (const data of createReadStream(path, { highWaterMark: batchSize * cropBytes })) {
    // The server rejects a truncated last crop, and names the byte counts.
    const count = Math.ceil(data.length / cropBytes);
    yield { data, count, width: size, height: size, format: "GREY" };
  }
}

/** Decode little-endian float32. The bytes are copied, as a Float32Array must be aligned. */
function toFloats(bytes) {
  return Array.from(new Float32Array(new Uint8Array(bytes).buffer));
}

async function printFaces(responses) {
  for await (const faces of responses) {
    throwIfError(faces);
    const points = toRows(toRows(toFloats(faces.points), 2), faces.pointCount);
    const poses = toRows(toFloats(faces.pose), 3);
    for (const [index, confidence] of toFloats(faces.confidence).entries()) {
      console.log(JSON.stringify({ confidence, pose: poses[index], points: points[index] }));
    }
  }
}

// Batches are written while responses are read, which keeps a GPU busy.
await pipeline(readBatches, client.locateCrops(), printFaces);
