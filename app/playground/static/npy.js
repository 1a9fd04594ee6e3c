// Enough of NumPy's .npy format to cut one plane out of a file, so that only that plane is read and sent.

const MAGIC = "\x93NUMPY";
const MOST_HEADER = 10_000;
const KINDS = { f: "float", i: "int", u: "uint" };

export const product = (sizes) => sizes.reduce((all, size) => all * size, 1);

const bytesOf = (text) => {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
};

export async function readHeader(file) {
  const start = new Uint8Array(await file.slice(0, MOST_HEADER).arrayBuffer());
  const text = String.fromCharCode(...start);
  if (!text.startsWith(MAGIC) || start.length < 12) throw new Error("it is not an npy file");
  const offset = (start[6] === 1 ? 10 : 12) + start[8] + 256 * start[9];
  const field = (name, value) => text.slice(0, offset).match(new RegExp(`['"]${name}['"]\\s*:\\s*${value}`));
  const [descr, order, sizes] = [
    field("descr", `['"]([<>|=]?)([fiu])([1248])['"]`),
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
  return { file, offset, shape, dtype, descr: endian + kind + width, width: +width, fortran: order[1] === "True" };
}

function stridesOf({ shape, fortran }) {
  return shape.map((_, dim) => product(fortran ? shape.slice(0, dim) : shape.slice(dim + 1)));
}

/** The plane whose other axes are at `index`. `dims`, the pooled axes, are neighbours, so its cells are evenly spaced. */
export async function readPlane(header, dims, index) {
  const { width } = header;
  const strides = stridesOf(header);
  const shape = header.shape.map((size, dim) => (dims.includes(dim) ? size : 1));
  const [count, step] = [product(shape), Math.min(...dims.map((dim) => strides[dim]))];
  const first = strides.reduce((all, stride, dim) => all + (dims.includes(dim) ? 0 : index[dim] * stride), 0);
  const from = header.offset + first * width;
  const Cells = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: BigUint64Array }[width];
  const stretch = new Cells(await header.file.slice(from, from + ((count - 1) * step + 1) * width).arrayBuffer());
  const cells = step === 1 ? stretch : new Cells(count);
  for (let at = 0; step > 1 && at < count; at++) cells[at] = stretch[at * step];
  return { ...header, shape, buffer: cells.buffer, bigEndian: header.descr.startsWith(">") };
}

export function toFile({ descr, fortran, shape, buffer }) {
  const text = `{'descr': '${descr}', 'fortran_order': ${fortran ? "True" : "False"}, 'shape': (${shape},)}\n`;
  return new Blob([bytesOf(`${MAGIC}\x01\x00`), Uint8Array.of(text.length, text.length >> 8), text, buffer]);
}

export const fromJson = ({ shape, dtype, b64 }) => ({ shape, dtype, buffer: bytesOf(atob(b64)).buffer });

/** A function from an index, with one entry for each of `dims`, to the value there. */
export function reader(plane, dims) {
  const [, kind, bits] = plane.dtype.match(/(\D+)(\d+)/);
  const getter = `get${bits === "64" && kind !== "float" ? "Big" : ""}${kind[0].toUpperCase()}${kind.slice(1)}${bits}`;
  const [view, strides] = [new DataView(plane.buffer), stridesOf(plane)];
  const place = (index) => index.reduce((all, position, axis) => all + position * strides[dims[axis]], 0);
  return (index) => view[getter]((place(index) * bits) / 8, !plane.bigEndian);
}
