// A plain client: node predict.cjs LIBRARY MODEL_JSON < calls.json
// Each call is a list of {values, shape, dtype}, in the order of the model's inputs. Prints each call's outputs so.
const fs = require("fs");
const path = require("path");

const [library, file] = process.argv.slice(2);
const print = console.log;
console.log = console.warn = () => {};
const tf = require(library);

async function main() {
  await tf.setBackend("cpu");
  const json = JSON.parse(fs.readFileSync(file));
  const read = (name) => new Uint8Array(fs.readFileSync(path.join(path.dirname(file), name))).buffer;
  const weights = async ([group]) => [group.weights, group.paths.map(read)];
  const model = await tf.loadGraphModel({ load: () => tf.io.getModelArtifactsForJSON(json, weights) });
  const answers = [];
  for (const call of JSON.parse(fs.readFileSync(0))) {
    const results = await model.predictAsync(call.map(({ values, shape, dtype }) => tf.tensor(values, shape, dtype)));
    answers.push([results].flat().map((x) => ({ values: [...x.dataSync()], shape: x.shape, dtype: x.dtype })));
  }
  print(JSON.stringify(answers));
}

main();
