// node sloppy.mjs JSON_FILE_OF_VISITS
// Each visit has one connection, for as long as Node keeps it.
import { readFileSync } from 'node:fs';
import { Agent, request } from 'node:http';

function call(agent, host, port, { Method: method, Path: path }) {
  return new Promise((resolve) => {
    const seen = [];
    const end = (word, ...more) => resolve(`${word} ${JSON.stringify([...seen, ...more])}`);
    const sent = request({ host, port, agent, method, path, timeout: 30_000 });
    let reply;
    sent.on('timeout', () => end('timeout'));
    sent.on('error', (error) => reply?.complete || end('failed', error.code));
    sent.on('close', () => reply || end('failed'));
    sent.on('information', (interim) => seen.push(interim.statusCode, interim.rawHeaders));
    sent.on('response', (head) => {
      let body = '';
      reply = head.setEncoding('latin1');
      reply.on('data', (piece) => (body += piece));
      reply.on('error', (error) => end('failed', error.code));
      reply.on('end', () => end('ok', reply.httpVersion, reply.statusCode, reply.statusMessage, reply.rawHeaders, body, reply.rawTrailers));
    });
    sent.end();
  });
}

for (const visit of JSON.parse(readFileSync(process.argv[2]))) {
  const agent = new Agent({ keepAlive: true });
  const [host, port] = visit.Server.split(':');
  for (const next of visit.Calls) {
    process.stdout.write(`${await call(agent, host, port, next)}\x1e`);
    await new Promise(setImmediate); // by when the agent has its connection back
  }
  agent.destroy();
}
