// Ends TLS on port 443 and passes each request to a plain server on loopback.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';

const [file, maxVersion, port, idle] = process.argv.slice(2);
const pem = readFileSync(file);
const hopByHop = /^(:|connection$|keep-alive$|transfer-encoding$)/;
const endToEnd = (headers) => Object.fromEntries(Object.entries(headers).filter(([name]) => !hopByHop.test(name)));

const server = http2.createSecureServer({ key: pem, cert: pem, maxVersion, allowHTTP1: true, noDelay: true }, (req, res) => {
  const options = { host: '127.0.0.1', port, method: req.method, path: req.url, headers: endToEnd(req.headers) };
  const onward = http.request(options, (answer) => {
    res.writeHead(answer.statusCode, endToEnd(answer.headers)).flushHeaders();
    answer.on('error', () => res.destroy()).pipe(res);
  });
  req.pipe(onward.on('error', () => res.destroy()));
});
server.keepAliveTimeout = +idle;
server.on('session', (session) => session.setTimeout(+idle, () => session.close()));
server.listen(443);
