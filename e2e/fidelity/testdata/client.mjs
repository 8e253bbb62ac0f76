// node client.mjs URL PAYLOAD_FILE CALLS_AS_JSON
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, request as open } from 'node:http';
import { buffer } from 'node:stream/consumers';

const [url, file, calls] = process.argv.slice(2);
const payload = readFileSync(file);
const agent = new Agent({ keepAlive: true });

for (const call of JSON.parse(calls)) {
  const headers = {};
  if (call.Upload === 'sized') headers['Content-Length'] = payload.length;
  if (call.Upload === 'chunked') headers['Transfer-Encoding'] = 'chunked';
  if (call.Expect) headers.Expect = '100-continue';

  const request = open(url + call.Path, { agent, headers, method: call.Method });
  request.on('information', (interim) => console.log(interim.statusCode));
  if (call.Expect) {
    request.on('continue', () => request.end(payload));
  } else {
    request.end(call.Upload ? payload : undefined);
  }
  const [reply] = await once(request, 'response');
  const digest = createHash('sha256').update(await buffer(reply)).digest('hex');
  console.log(reply.httpVersion, reply.statusCode, reply.statusMessage, reply.rawTrailers, digest);
  for (let i = 0; i < reply.rawHeaders.length; i += 2) {
    console.log(`${reply.rawHeaders[i]}: ${reply.rawHeaders[i + 1]}`);
  }
}
agent.destroy();
