// The ways to read another implementation's output, when the page has rearranged the input that it came from.

import { times } from "./dom.js";
import { arranged, isRearranged, product, readHeader, toFile } from "./npy.js";
import { isNpz, listArrays } from "./npz.js";

const INDICES = ["observed_indices", "indices"];

/** The tensors in a file, by their names in a request. */
async function readTensors(file) {
  if (!(await isNpz(file))) return { observed: await readHeader(file) };
  const arrays = await listArrays(file);
  const read = async (name) => readHeader(await arrays.get(name)());
  const values = [...arrays.keys()].filter((name) => !INDICES.includes(name) && name !== "input");
  if (values.length !== 1) throw new Error("it does not hold one output");
  const tensors = { observed: await read(values[0]) };
  const indices = INDICES.find((name) => arrays.has(name));
  if (indices) tensors.observed_indices = await read(indices);
  return tensors;
}

const longAxes = (shape) => [...shape.keys()].filter((axis) => shape[axis] !== 1);

/** The axes that turn one shape into another, if the two differ only in axes of size 1. */
function axesBetween(from, to) {
  const kept = longAxes(from);
  if (kept.map((axis) => from[axis]).join() !== longAxes(to).map((axis) => to[axis]).join()) return undefined;
  return to.map((size) => (size === 1 ? null : kept.shift()));
}

/**
 * Each arrangement of `observed` that has the batch and channels of the layer's output; null leaves it as it lies.
 * It may be laid out like the output or like the input's file, and equal sizes can leave both open.
 */
function arrangements(observed, input, { output, resolved }) {
  const keepsPooledAxes = output.shape.length === input.shape.length;
  const isPooled = (dim) => keepsPooledAxes && resolved.axes.some((axis) => axis.dim === dim);
  const fits = ({ shape }) =>
    shape.length === output.shape.length &&
    product(shape) === product(observed.shape) &&
    shape.every((size, dim) => isPooled(dim) || size === output.shape[dim]);
  const found = [];
  if (fits(observed)) found.push(null);
  if (observed.shape.length === input.stored.length && fits(arranged(observed, input.axes))) found.push(input.axes);
  if (found.length) return found;
  return [axesBetween(observed.shape, output.shape) ?? null];
}

/**
 * The readings of a file, of which there are one or two. Each has the `files` to send, by name, and a `remark` if the
 * page has changed them. For an 8×8 input that is read as 1×1×8×8, a 4×4 output is read as 1×1×4×4.
 */
export async function readingsOf(file, input, verdict) {
  const asItLies = { files: { observed: file } };
  if (!isRearranged(input)) return [asItLies];
  // The service reads more forms than the page does, and says what is wrong with the rest.
  const tensors = await readTensors(file).catch(() => undefined);
  if (!tensors) return [asItLies];
  const { observed } = tensors;
  const reading = async (axes) => {
    if (!axes) return asItLies;
    const files = {};
    for (const [name, tensor] of Object.entries(tensors)) {
      const hasSameAxes = tensor.shape.join() === observed.shape.join();
      files[name] = await toFile(hasSameAxes ? arranged(tensor, axes) : tensor);
    }
    const { shape } = arranged(observed, axes);
    const moved = axes.filter((axis) => axis !== null && observed.shape[axis] !== 1);
    const how = moved.join() === longAxes(observed.shape).join() ? "read as" : "transposed to";
    return { files, remark: `${file.name} is ${how} ${times(shape)}, as the page has rearranged the input too.` };
  };
  return Promise.all(arrangements(observed, input, verdict).map(reading));
}
