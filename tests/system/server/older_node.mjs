// Lets the conformance suite, which is built for Node 22, load on the Node 18 of Debian 12 and
// Ubuntu 24.04. Use it as `node --import`.
import { File } from "node:buffer";
import { webcrypto } from "node:crypto";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

globalThis.File ??= File;
globalThis.crypto ??= webcrypto;

// The suite imports globSync for a command that the tests do not use.
const FS = 'data:text/javascript,export * from "node:fs"; export let globSync;';

export function resolve(specifier, context, next) {
  const isSuite = context.parentURL?.includes("/@modelcontextprotocol/conformance/dist/");
  return next(isSuite && specifier === "fs" ? FS : specifier, context);
}

if (isMainThread) register(import.meta.url);
