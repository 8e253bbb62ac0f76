// node witness.mjs HOST HTTP1_PORT HTTP2_PORT
// Answers each request with the callers that its headers and trailers name.
import http from 'node:http';
import http2 from 'node:http2';

function witness(request, reply) {
  request.resume().on('end', () => reply.end(`[${[request.headers, request.trailers].flatMap((fields) => fields['weir-caller'] ?? [])}]`));
}

const [host, port1, port2] = process.argv.slice(2);
http.createServer(witness).listen(Number(port1), host);
http2.createServer(witness).listen(Number(port2), host);
