// Calls to the service. Paths are relative, so the page also works under a proxy's prefix.

export const serviceUrl = new URL(".", location.href).href.slice(0, -1);

/** How long a reply may take. A tensor also gets the time that a slow line needs for it. */
export const PATIENCE = { question: 8, translation: 30, pooling: 30, bytesPerSecond: 100_000 };
const PASSING = [502, 503, 504];
const RETRY_SECONDS = [1, 2, 4, 8];

const key = () => sessionStorage.getItem("key");

export const hasKey = () => key() !== null;

// A header holds bytes, one to a character.
export const setKey = (text) => sessionStorage.setItem("key", String.fromCharCode(...new TextEncoder().encode(text)));

const failure = (message, fields) => Object.assign(new Error(message), fields);

/** GET without a body, else POST. A refusal is thrown with its `status`, and its document as `problem`. */
export async function send(path, body, signal, seconds, accept) {
  const deadline = AbortSignal.timeout(1000 * seconds);
  let reply, content;
  try {
    reply = await fetch(path, {
      method: body ? "POST" : "GET",
      body: body instanceof Blob || body instanceof FormData ? body : JSON.stringify(body),
      headers: { accept, ...(hasKey() && { authorization: `Bearer ${key()}` }) },
      signal: AbortSignal.any([signal, deadline]),
    });
    content = await reply.blob();
  } catch {
    const silence = deadline.aborted ? `has not answered in ${seconds} seconds` : "does not answer";
    throw failure(`the service ${silence}`, { mayPass: true });
  }
  if (reply.ok) return content;
  const problem = await new Response(content).json().catch(() => null);
  const { status } = reply;
  const message = problem?.detail ?? `the service answered ${status}`;
  throw failure(message, { mayPass: PASSING.includes(status), status, problem });
}

export async function call(path, body, signal, seconds = PATIENCE.question) {
  const text = await (await send(path, body, signal, seconds, "application/json")).text();
  signal.throwIfAborted();
  return JSON.parse(text);
}

/**
 * Runs jobs so that each cancels the one before it, whose reply would be stale. A job gets an AbortSignal.
 * `onError` gets the error and a function that tries again.
 * If it `persists`, a job whose failure may pass is also tried again unasked.
 */
export function latest(onError, { delay = 0, persists = true } = {}) {
  let controller;
  const schedule = (job, wait, failures) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    const fail = (error) => {
      onError(error, () => schedule(job, 0, 0));
      if (persists && error.mayPass)
        schedule(job, 1000 * (RETRY_SECONDS[failures] ?? RETRY_SECONDS.at(-1)), failures + 1);
    };
    const run = async () => signal.aborted || job?.(signal);
    setTimeout(() => run().catch((error) => signal.aborted || fail(error)), wait);
  };
  return (job) => schedule(job, delay, 0);
}
