// The page's request as a curl command and as a call to OpenAI's Python package. A key is never written out.

const SDK_FIELDS = ["model", "voice", "input", "instructions", "speed", "response_format"];

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curl(base, request, keyed) {
  return [
    `curl --fail-with-body ${shellQuoted(`${base}/audio/speech`)}`,
    ...(keyed ? ['-H "Authorization: Bearer $OPENAI_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-o speech.mp3 -d ${shellQuoted(JSON.stringify(request, null, 2).replaceAll("\n", "\n  "))}`,
  ].join(" \\\n  ");
}

/** JSON's strings and numbers are also Python's. */
export function python(base, request, keyed) {
  const fields = Object.entries(request);
  const named = fields.filter(([name]) => SDK_FIELDS.includes(name));
  const extra = fields
    .filter(([name]) => !SDK_FIELDS.includes(name))
    .map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  return [
    "from openai import OpenAI",
    "",
    ...(keyed ? ["# The key is read from OPENAI_API_KEY."] : []),
    `client = OpenAI(base_url=${JSON.stringify(base)}${keyed ? "" : ', api_key="none"'})`,
    "with client.audio.speech.with_streaming_response.create(",
    ...named.map(([name, value]) => `    ${name}=${JSON.stringify(value)},`),
    ...(extra.length ? [`    extra_body={${extra.join(", ")}},`] : []),
    ") as response:",
    '    response.stream_to_file("speech.mp3")',
  ].join("\n");
}
