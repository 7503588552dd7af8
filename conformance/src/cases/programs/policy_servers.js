// An API, a git server, a package index and an MCP server: over TLS with HTTP/2 on 9443, and in the clear on 9080.
const { spawn } = require("child_process");
const fs = require("fs");

function git(request, reply, body) {
  const [path, query] = request.url.split("?");
  const env = {
    GIT_PROJECT_ROOT: "/srv", GIT_HTTP_EXPORT_ALL: "1", REMOTE_USER: "test", PATH: "/usr/bin",
    PATH_INFO: path, QUERY_STRING: query || "", REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers["content-type"] || "", GIT_PROTOCOL: request.headers["git-protocol"] || "",
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"] || "",
  };
  const [backend, output] = [spawn("git", ["http-backend"], { env }), []];
  backend.stdin.on("error", () => {}).end(body);
  backend.stdout.on("data", (data) => output.push(data)).on("end", () => {
    const all = Buffer.concat(output);
    reply.setHeader("content-type", /Content-Type: (.*)\r/.exec(all.toString("latin1"))[1]);
    reply.end(all.subarray(all.indexOf("\r\n\r\n") + 4));
  });
}

function answer(request, reply, body) {
  console.log(`${request.method} ${request.url} ${request.headers.authorization || "-"} ${request.url == "/mcp" ? body : ""}`);
  if (request.url.startsWith("/git/")) return git(request, reply, body);
  if (request.url.endsWith(".whl")) return reply.end(fs.readFileSync("/srv/tiny.whl"));
  if (request.url == "/v1/files/large") return reply.end(Buffer.alloc(8 << 20, "a "));
  if (request.url == "/v1/files/endless") return reply.write("begun\n");
  if (request.url == "/mcp") return reply.end(JSON.stringify({ jsonrpc: "2.0", id: 1, result: { content: [] } }));
  reply.setHeader("content-type", "text/html");
  if (request.url == "/simple/tiny/") return reply.end('<a href="/simple/tiny-1-py3-none-any.whl">tiny</a>');
  reply.end(`HTTP/${request.httpVersion} ${request.url} ${request.headers.authorization || "-"} ${body.length}\n`);
}

function attend(request, reply) {
  const pieces = [];
  request.on("data", (data) => pieces.push(data)).on("end", () => request.aborted || answer(request, reply, Buffer.concat(pieces)));
}

const keys = { key: fs.readFileSync("/srv/key.pem"), cert: fs.readFileSync("/srv/cert.pem"), allowHTTP1: true };
require("http2").createSecureServer(keys, attend).listen(9443, () =>
  require("http").createServer(attend).listen(9080, () => console.log("ready")));
