// Calls to the service. Paths are relative, so the page also works under a proxy's prefix.

export const serviceUrl = new URL(".", location.href).href.slice(0, -1);

const key = () => sessionStorage.getItem("key");

export const hasKey = () => key() !== null;

// A header holds bytes, one to a character.
export const setKey = (text) => sessionStorage.setItem("key", String.fromCharCode(...new TextEncoder().encode(text)));

/** GET without a body, else POST. A refusal is thrown with the problem document's `detail` and `status`. */
export async function call(path, body, signal) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: { accept: "application/json", ...(hasKey() && { authorization: `Bearer ${key()}` }) },
    signal,
  }).catch(() => Promise.reject(new Error("the service does not answer")));
  const answer = await reply.json().catch(() => null);
  signal.throwIfAborted();
  if (reply.ok && answer) return answer;
  throw Object.assign(new Error(answer?.detail ?? `the service answered ${reply.status}`), { status: reply.status });
}

/** Runs jobs so that each cancels the one before it, whose reply would be stale. A job gets an AbortSignal. */
export function latest(onError, delay = 0) {
  let controller;
  return (job) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    const run = async () => signal.aborted || job?.(signal);
    setTimeout(() => run().catch((error) => signal.aborted || onError(error)), delay);
  };
}
