// Sends the user's tensor to be pooled: one plane for the pictures, or all of it for a download.

import { call, latest, PATIENCE, send } from "./api.js";
import { byId, html, put, trouble } from "./dom.js";
import { fromJson, toFile } from "./npy.js";

const KEPT_SECONDS = 60; // for the browser to save the result

export const pathOf = ({ operator, fields, dtype, strict }, verb = "pool") =>
  `v1/${verb}/${operator}?${new URLSearchParams({ ...fields, cast: dtype, strict })}`;

export const secondsFor = (file) => PATIENCE.pooling + Math.round(file.size / PATIENCE.bytesPerSecond);

export async function poolPlane(plane, draft, signal) {
  const file = await toFile(plane);
  return fromJson((await call(pathOf(draft), file, signal, secondsFor(file))).output);
}

function save(result, name) {
  const href = URL.createObjectURL(result);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 1000 * KEPT_SECONDS);
}

// A whole tensor is sent again only when the user asks.
const downloading = latest(
  (error, retry) => put(byId("download-status"), trouble("It could not be pooled", error, retry)),
  {
    persists: false,
  },
);

export function withdrawDownload() {
  downloading();
  byId("download").inert = true;
}

export function offerDownload(tensor, draft, { indices }) {
  const name = `${tensor.file.name.replace(/\.npy$/, "")}.pooled.${indices ? "npz" : "npy"}`;
  const status = html("span", { id: "download-status", class: "hint", role: "status" });
  const click = () =>
    downloading(async (signal) => {
      put(status, "Pooling the whole file…");
      const file = await toFile(tensor);
      save(await send(pathOf(draft), file, signal, secondsFor(file), "application/octet-stream"), name);
      put(status, `Sent to your downloads as ${name}.`);
    });
  byId("download").inert = false;
  put(
    byId("download"),
    html("button", { type: "button", click }, `Download the result${indices ? " and its indices" : ""}`),
    status,
  );
}
