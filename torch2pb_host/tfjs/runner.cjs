// node runner.cjs LIBRARY MODEL_JSON SHARD...
// Answers each line of JSON on standard input with one on standard output. The first answer is to the loading.

const fs = require("fs");
const path = require("path");
const readline = require("readline");

const [library, modelFile, ...shards] = process.argv.slice(2);
console.log = console.warn = () => {}; // standard output is for the answers
const tf = require(library);
const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };

function bufferOf(bytes) {
  return bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength);
}

// Only the files in `shards` were checked, so no other is read.
function load() {
  const json = JSON.parse(fs.readFileSync(modelFile, "utf8"));
  const names = json.weightsManifest.flatMap((group) => group.paths);
  const unknown = names.find((name) => !shards.includes(name));
  if (unknown !== undefined) throw new Error(`${unknown} is not part of the bundle`);
  const weights = Buffer.concat(names.map((name) => fs.readFileSync(path.join(path.dirname(modelFile), name))));
  return tf.loadGraphModelSync([json, bufferOf(weights)]);
}

function decoded({ dtype, shape, data }) {
  const bytes = (text) => Buffer.from(text, "base64");
  return tf.tensor(dtype === "string" ? data.map(bytes) : new ARRAYS[dtype](bufferOf(bytes(data))), shape, dtype);
}

async function encoded(tensor) {
  const { dtype, shape } = tensor;
  const text = (bytes) => Buffer.from(bytes).toString("base64");
  if (dtype === "string") return { dtype, shape, data: (await tensor.bytes()).map(text) };
  return { dtype, shape, data: text(ARRAYS[dtype].from(await tensor.data()).buffer) };
}

async function run(model, { feeds, fetches }) {
  const inputs = Object.fromEntries(Object.entries(feeds).map(([name, value]) => [name, decoded(value)]));
  const start = performance.now();
  const given = model.metadata.asynchronous ? await model.executeAsync(inputs, fetches) : model.execute(inputs, fetches);
  const milliseconds = performance.now() - start;
  const outputs = [given].flat();
  const results = await Promise.all(outputs.map(encoded));
  tf.dispose([inputs, outputs.filter((tensor) => !model.executor.weightIds.includes(tensor.id))]);
  return { results, milliseconds };
}

async function answer(work) {
  const reply = await work().catch((error) => ({ error: String(error.message ?? error) }));
  process.stdout.write(JSON.stringify(reply) + "\n");
}

async function main() {
  let model;
  await answer(async () => {
    await tf.setBackend("cpu");
    model = load();
    return { node: process.versions.node };
  });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    await answer(() => run(model, JSON.parse(line)));
  }
}

main();
