// node reader.mjs HOST HTTP1_PORT HTTP2_PORT
// Answers each request with every method and path that a Node application might take it for.
import http from 'node:http';
import http2 from 'node:http2';
import { posix, win32 } from 'node:path';
import { unescape } from 'node:querystring';
import { parse } from 'node:url';

const first = (list) => list.split(',')[0].trim();

// What applications and their libraries do to a path before they resolve its dot segments.
const steps = {
  'as it is': (path) => path,
  decoded: unescape,
  'decoded twice': (path) => unescape(unescape(path)),
  'decoded and parsed again': (path) => new URL(`http://host${unescape(path)}`).pathname,
  'decoded, with NFKC': (path) => unescape(path).normalize('NFKC'),
  'decoded and trimmed': (path) => unescape(path).replace(/[^/]+/g, (segment) => segment.trim()),
  'decoded, with backslashes': (path) => win32.normalize(unescape(path)).replaceAll('\\', '/'),
  'without parameters, then decoded': (path) => unescape(path.replace(/;[^/]*/g, '')),
  'decoded, then without parameters': (path) => unescape(path).replace(/;[^/]*/g, ''),
};

function attempt(read) {
  try {
    return read();
  } catch {
    return null; // the application would fail the request
  }
}

function readings(method, target, headers) {
  const field = (name) => headers[name] || headers[name.replaceAll('-', '_')];
  const host = headers[':authority'] ?? headers.host ?? 'host';
  const parsers = {
    'url.parse': () => parse(target).pathname,
    'URL with a base': () => new URL(target, 'http://host').pathname,
    'URL joined to the host': () => new URL(`${headers[':scheme'] ?? 'http'}://${host}${target}`).pathname,
    'URL joined to the forwarded host': () =>
      new URL(`${first(field('x-forwarded-proto') ?? 'http')}://${first(field('x-forwarded-host') ?? host)}${target}`).pathname,
  };
  for (const name of ['x-original-url', 'x-original-uri', 'x-rewrite-url'].filter(field)) {
    parsers[`${name}, url.parse`] = () => parse(field(name)).pathname;
    parsers[`${name}, URL`] = () => new URL(field(name), 'http://host').pathname;
  }
  const paths = new Map();
  for (const [parser, read] of Object.entries(parsers)) {
    const parsed = attempt(read);
    for (const [step, change] of parsed ? Object.entries(steps) : []) {
      const path = attempt(() => change(parsed));
      for (const each of path ? [path, posix.normalize(path)] : []) {
        if (!paths.has(each)) paths.set(each, `${parser}, ${step}`);
      }
    }
  }
  const overrides = ['x-http-method-override', 'x-http-method', 'x-method-override'].map(field).filter(Boolean);
  const methods = [method, ...overrides.map((value) => first(value).toUpperCase())];
  return JSON.stringify(methods.flatMap((Method) => [...paths].map(([Path, How]) => ({ How, Method, Path }))));
}

const [host, port1, port2] = process.argv.slice(2);
http.createServer((request, reply) => reply.end(readings(request.method, request.url, request.headers))).listen(Number(port1), host);
http2
  .createServer({ settings: { enableConnectProtocol: true } })
  .on('stream', (stream, headers) => {
    stream.on('error', () => {}); // the caller resets each connection
    const method = headers[':protocol']?.toLowerCase() === 'websocket' ? 'GET' : headers[':method'];
    stream.respond();
    if (!stream.writableEnded) stream.end(readings(method, headers[':path'], headers));
  })
  .listen(Number(port2), host);
