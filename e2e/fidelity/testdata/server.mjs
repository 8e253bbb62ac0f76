// node server.mjs HOST PORT
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';

const stored = new Map();

async function answer(request, reply) {
  if (request.url === '/denied') {
    reply.writeHead(403).end();
  } else if (request.method === 'PUT') {
    if (request.headers.expect) reply.writeContinue();
    stored.set(request.url, await buffer(request));
    reply.writeHead(201).end();
  } else if (stored.has(request.url)) {
    reply.writeHead(200, { 'Content-Length': stored.get(request.url).length }).end(stored.get(request.url));
  } else if (request.url === '/trailers') {
    reply.write('text');
    reply.addTrailers({ 'X-Sum': '1' });
    reply.end();
  } else {
    reply.writeHead(request.url === '/empty' ? 204 : 404).end();
  }
}

const [host, port] = process.argv.slice(2);
createServer(answer).on('checkContinue', answer).listen(Number(port), host);
