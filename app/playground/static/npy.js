// Enough of NumPy's .npy format to cut one plane out of a file, or to move its axes, without reading more than that needs.

import { checkUnchanged } from "./picker.js";

const MAGIC = "\x93NUMPY";
const MOST_HEADER = 10_000;
const KINDS = { f: "float", i: "int", u: "uint", V: "bfloat" }; // NumPy saves bfloat16 as two bytes of no type

export const product = (sizes) => sizes.reduce((all, size) => all * size, 1);

const bytesOf = (text) => {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
};

/** A tensor in a file. `stored` is the file's own shape, and `axes` make `shape` of it. */
export async function readHeader(file) {
  const start = new Uint8Array(await file.slice(0, MOST_HEADER).arrayBuffer());
  const text = String.fromCharCode(...start);
  if (!text.startsWith(MAGIC) || start.length < 12) throw new Error("it is not an npy file");
  const offset = (start[6] === 1 ? 10 : 12) + start[8] + 256 * start[9];
  const field = (name, value) => text.slice(0, offset).match(new RegExp(`['"]${name}['"]\\s*:\\s*${value}`));
  const [descr, order, sizes] = [
    field("descr", `['"]([<>|=]?)([fiu]|V(?=2))([1248])['"]`),
    field("fortran_order", "(True|False)"),
    field("shape", "\\(([\\dL,\\s]*)\\)"),
  ];
  if (!order || !sizes) throw new Error("its header is damaged");
  if (!descr) throw new Error("its dtype is not one of floats or integers");
  const [, endian, kind, width] = descr;
  const shape = (sizes[1].match(/\d+/g) ?? []).map(Number);
  const [needed, found] = [product(shape) * width, file.size - offset];
  if (needed !== found) throw new Error(`its header promises ${needed} bytes of data, but it holds ${found}`);
  const dtype = KINDS[kind] + 8 * width;
  const fortran = order[1] === "True";
  const layout = { shape, stored: shape, axes: [...shape.keys()], strides: stridesOf(shape, fortran) };
  return { file, offset, dtype, descr: endian + kind + width, width: +width, ...layout };
}

const stridesOf = (shape, fortran) =>
  shape.map((_, dim) => product(fortran ? shape.slice(0, dim) : shape.slice(dim + 1)));

/** The same cells under other axes. Each of `axes` is one of the tensor's, or null for a new one of size 1. */
export function arranged(tensor, axes) {
  const taken = (values, fresh) => axes.map((axis) => (axis === null ? fresh : values[axis]));
  return {
    ...tensor,
    shape: taken(tensor.shape, 1),
    strides: taken(tensor.strides, 0),
    axes: taken(tensor.axes, null),
  };
}

export const isRearranged = ({ axes, stored }) => axes.join() !== [...stored.keys()].join();

const liesInOrder = ({ shape, strides }, fortran) =>
  stridesOf(shape, fortran).every((stride, dim) => shape[dim] === 1 || stride === strides[dim]);

/** The stretch of the file from the tensor's first cell to its last. */
async function stretchOf({ file, offset, width, shape, strides }) {
  await checkUnchanged(file);
  const last = shape.reduce((all, size, dim) => all + (size - 1) * strides[dim], 0);
  return file.slice(offset, offset + (last + 1) * width);
}

/** The tensor's cells in C order. */
async function gather(tensor) {
  const buffer = await (await stretchOf(tensor)).arrayBuffer();
  if (liesInOrder(tensor, false)) return buffer;
  const { shape, strides, width } = tensor;
  const Cells = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: BigUint64Array }[width];
  const [stretch, cells] = [new Cells(buffer), new Cells(product(shape))];
  let filled = 0;
  const copy = (dim, from) => {
    for (let at = 0; at < shape[dim]; at++, from += strides[dim]) {
      if (dim < shape.length - 1) copy(dim + 1, from);
      else cells[filled++] = stretch[from];
    }
  };
  copy(0, 0);
  return cells.buffer;
}

/** The plane over `dims` whose other axes are at `index`. */
export async function readPlane(tensor, dims, index) {
  const { dtype, descr, width, strides } = tensor;
  const shape = tensor.shape.map((size, dim) => (dims.includes(dim) ? size : 1));
  const first = strides.reduce((all, stride, dim) => all + (dims.includes(dim) ? 0 : index[dim] * stride), 0);
  return { shape, dtype, descr, buffer: await gather({ ...tensor, shape, offset: tensor.offset + first * width }) };
}

/** An npy file of a plane, or of a tensor, which is left on the disk if its cells lie in an order that npy has. */
export async function toFile(tensor) {
  const order = tensor.file && [false, true].find((fortran) => liesInOrder(tensor, fortran));
  const cells = tensor.buffer ?? (await (order === undefined ? gather(tensor) : stretchOf(tensor)));
  const text = `{'descr': '${tensor.descr}', 'fortran_order': ${order ? "True" : "False"}, 'shape': (${tensor.shape},)}\n`;
  return new Blob([bytesOf(`${MAGIC}\x01\x00`), Uint8Array.of(text.length, text.length >> 8), text, cells]);
}

export const fromJson = ({ shape, dtype, b64 }) => ({ shape, dtype, buffer: bytesOf(atob(b64)).buffer });

/** A function from an index, with one entry for each of `dims`, to the value there. */
export function reader(plane, dims) {
  const [, kind, bits] = plane.dtype.match(/(\D+)(\d+)/);
  const getter = `get${bits === "64" && kind !== "float" ? "Big" : ""}${kind[0].toUpperCase()}${kind.slice(1)}${bits}`;
  const [view, strides] = [new DataView(plane.buffer), stridesOf(plane.shape, false)];
  const place = (index) => index.reduce((all, position, axis) => all + position * strides[dims[axis]], 0);
  const widened = (at) => new Float32Array(Uint32Array.of(view.getUint16(at, true) << 16).buffer)[0];
  const read = kind === "bfloat" ? widened : (at) => view[getter](at, !plane.descr?.startsWith(">"));
  return (index) => read((place(index) * bits) / 8);
}
