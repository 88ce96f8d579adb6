// Reads [{path, inputs: {name: {type, dims, bytes}}}] from standard input, and prints the outputs.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const ARRAYS = { float32: Float32Array, float64: Float64Array, int64: BigInt64Array };
const results = [];
for (const { path, inputs } of JSON.parse(readFileSync(0, "utf8"))) {
  const session = await ort.InferenceSession.create(readFileSync(path));
  const feeds = {};
  for (const [name, { type, dims, bytes }] of Object.entries(inputs)) {
    const buffer = Uint8Array.from(Buffer.from(bytes, "base64")).buffer;
    feeds[name] = new ort.Tensor(type, new ARRAYS[type](buffer), dims);
  }
  const outputs = Object.entries(await session.run(feeds));
  const plain = ([name, { type, dims, data }]) => [name, { type, dims, data: [...data] }];
  results.push(Object.fromEntries(outputs.map(plain)));
  await session.release();
}
console.log(JSON.stringify(results));
