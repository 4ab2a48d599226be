// Does a small job with the TypeScript SDK's client, and prints what it saw as JSON.
// TOKEN=... node --input-type=module - URL {1|2} < typescript_client.mjs
const [url, major] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  major === "1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

async function connect(token) {
  const options = major === "1" ? {} : { versionNegotiation: { mode: "auto" } };
  const client = new Client({ name: "typescript", version: major }, options);
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  return client;
}

const workspace = `typescript-${major}`;

function call(client, name, given, options) {
  const request = { name, arguments: { workspace, ...given } };
  return major === "1"
    ? client.callTool(request, undefined, options)
    : client.callTool(request, options);
}

const seen = {};
await connect("wrong".repeat(8)).catch((error) => (seen.refusal = error.data?.status ?? error.code));

const first = await connect(process.env.TOKEN);
seen.revision = first.transport.protocolVersion;
seen.tools = (await first.listTools()).tools.map((tool) => tool.name);
await call(first, "open_workspace", { inputs: ["sales.csv"], wait: 50 });
const code = `import csv
amounts = [int(row['amount']) for row in csv.DictReader(open('sales.csv'))]`;
await call(first, "run_code", { code, wait: 50 });
await first.close();

const client = await connect(process.env.TOKEN);
seen.total = await call(client, "run_code", { code: "print('Σ', sum(amounts))", wait: 50 });
seen.failure = await call(client, "run_code", { code: "amounts[9]", scratch: true, wait: 50 });
const draw = "from PIL import Image\nImage.new('RGB', (max(amounts), min(amounts)))";
seen.picture = await call(client, "run_code", { code: draw, wait: 50 });

// The cell ends only once its progress has been heard, so a buffered stream would hold it up.
const held = `import os, time
print('epoch 1')
while not os.path.exists('heard'): time.sleep(0.02)`;
let answered;
function onprogress({ message }) {
  if (message.includes("epoch 1")) {
    answered ??= call(client, "write_file", { path: "heard", content: "" });
  }
}
seen.streamed = await call(client, "run_code", { code: held, wait: 50 }, { onprogress });
await answered;

const { contents } = await client.readResource({ uri: `notebook://${workspace}` });
seen.snapshot = JSON.parse(contents[0].text);
await call(client, "close_workspace", { wait: 50 });
await client.close();
console.log(JSON.stringify(seen));
