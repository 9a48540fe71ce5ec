// Print each face in an image as a line of JSON: node locate.js HOST:PORT IMAGE
import { readFile } from "node:fs/promises";
import { connect, throwIfError, toRows } from "./client.js";

const [address, path] = process.argv.slice(2);
using client = connect(address);

const [model] = (await client.describe()).models;
const { results } = await client.locate({ pictures: [{ encoded: await readFile(path) }] });
throwIfError(results[0]);

for (const face of results[0].faces) {
  const summary = {
    confidence: face.confidence,
    pose: face.pose,
    // A part that is occluded or turned away has no entry.
    openness: face.openness,
    pupils: toRows(face.pupils, 2),
    blendshapes: Object.fromEntries(
      face.blendshapes.map((value, index) => [model.blendshapeNames[index], value]),
    ),
    points: toRows(face.points, 2),
  };
  console.log(JSON.stringify(summary));
}
