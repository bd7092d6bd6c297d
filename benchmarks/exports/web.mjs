// Runs an ONNX model in onnxruntime-web's WebAssembly engine, on the batches that come as JSON on standard input.
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";
import * as ort from "onnxruntime-web";

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(process.argv[2]));
const results = [];
for (const { dims, data } of await json(process.stdin)) {
  const outputs = await session.run({ images: new ort.Tensor("uint8", Buffer.from(data, "hex"), dims) });
  results.push(session.outputNames.map((name) => [...outputs[name].data]));
}
console.log(JSON.stringify(results));
