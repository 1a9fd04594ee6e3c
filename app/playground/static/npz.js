// Enough of the zip format to take the npy files out of an .npz file.

const FILE_MAGIC = 0x04034b50;
const END_MAGIC = 0x06054b50;
const BYTES = { fileHeader: 30, entry: 46, end: 22 };
const STORED = 0;

const viewOf = async (blob) => new DataView(await blob.arrayBuffer());

export async function isNpz(file) {
  const start = await viewOf(file.slice(0, 4));
  return start.byteLength === 4 && start.getUint32(0, true) === FILE_MAGIC;
}

/** The file that the directory's entry at `at` stands for. */
async function readMember(file, directory, at) {
  const method = directory.getUint16(at + 10, true);
  const size = directory.getUint32(at + 20, true);
  const offset = directory.getUint32(at + 42, true);
  const header = await viewOf(file.slice(offset, offset + BYTES.fileHeader));
  const start = offset + BYTES.fileHeader + header.getUint16(26, true) + header.getUint16(28, true);
  const data = file.slice(start, start + size);
  if (method === STORED) return data;
  return new Response(data.stream().pipeThrough(new DecompressionStream("deflate-raw"))).blob();
}

/** A map from each array's name to a function that gives its npy file. */
export async function listArrays(file) {
  const end = await viewOf(file.slice(-BYTES.end));
  if (end.getUint32(0, true) !== END_MAGIC) throw new Error("it does not end as an npz file does");
  const directory = await viewOf(file.slice(end.getUint32(16, true), -BYTES.end));
  const arrays = new Map();
  let next = 0;
  for (let left = end.getUint16(10, true); left > 0; left--) {
    const at = next;
    const nameLength = directory.getUint16(at + 28, true);
    const name = new TextDecoder().decode(new Uint8Array(directory.buffer, at + BYTES.entry, nameLength));
    arrays.set(name.replace(/\.npy$/, ""), () => readMember(file, directory, at));
    next += BYTES.entry + nameLength + directory.getUint16(at + 30, true) + directory.getUint16(at + 32, true);
  }
  return arrays;
}
