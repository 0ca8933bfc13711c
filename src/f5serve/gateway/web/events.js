// A reply of server-sent events, as the gateway writes them: each is one line of JSON.

const DATA = "data:";

/** The events of a response's body as they arrive. The network may cut a line, or a character, in two. */
export async function* readEvents(body) {
  const decoder = new TextDecoder();
  let carried = "";
  for await (const bytes of body) {
    const lines = (carried + decoder.decode(bytes, { stream: true })).split("\n");
    carried = lines.pop();
    for (const line of lines) if (line.startsWith(DATA)) yield JSON.parse(line.slice(DATA.length));
  }
}
