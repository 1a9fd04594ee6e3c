// A box in which one file is chosen, named and removed.

/**
 * Wire up a box, and return the function that names the file in use. `onFile` gets a file, or nothing for a removal.
 *
 * The browser's own input is hidden and always left empty. If it kept a file, it would report no change when that
 * path is chosen again, and after Back it would name a file that the page no longer holds.
 */
export function picker(box, onFile) {
  const input = box.querySelector("input");
  const choose = box.querySelector(".choose");
  const remove = box.querySelector(".remove");
  choose.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const [file] = input.files;
    input.value = "";
    if (file) onFile(file);
  });
  remove.addEventListener("click", () => {
    choose.focus();
    onFile();
  });
  return (file) => {
    box.querySelector(".file-name").textContent = file?.name ?? "";
    remove.hidden = !file;
  };
}

/** A browser reads a file only as it was when chosen. In an upload, that failure would look like an outage. */
export async function checkUnchanged(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} has changed or moved since it was chosen, so choose it again`);
  }
}
