import { places, post } from "./server.js";

const MOST_NOTICES = 4;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const link = (href, text) => element("a", { href }, text);
const button = (text, onclick) => element("button", { type: "button", onclick }, text);
const words = (text) => element("span", { className: "cw-words" }, text);

/** The bar above the notebook: who is in control, and all that waits for the person. */
export class Bar {
  node = element("div", { className: "cw-bar" });
  #rows = new Map();
  #status = null;
  #refusal = null;
  // Each one's id by its text. It stays until dismissed, as the person may be away.
  #notices = new Map();
  #heard = new Set();
  #isConnected = true;

  constructor(onResize, historyLink, onAnswered) {
    this.onAnswered = onAnswered;
    this.historyLink = historyLink;
    new ResizeObserver(() => onResize(this.node.offsetHeight)).observe(this.node);
  }

  show(status) {
    this.#status = status;
    for (const { id, text } of status.notices.filter(({ id }) => !this.#heard.has(id))) {
      this.#heard.add(id);
      this.#notices.set(text, id);
    }
    for (const text of [...this.#notices.keys()].slice(0, -MOST_NOTICES)) this.#notices.delete(text);
    this.#draw();
  }

  showConnected(isConnected) {
    this.#isConnected = isConnected;
    this.#draw();
  }

  /** Why the latest request was refused, or null if it was not. */
  say(refusal) {
    this.#refusal = refusal;
    this.#draw();
  }

  async #send(url, body) {
    this.say(await post(url, body));
  }

  // A row that stays is left alone, so that what is being typed in it stays too.
  #draw() {
    if (!this.#status) return;
    const wanted = new Map(this.#wantedRows());
    for (const [key, row] of this.#rows) {
      if (!wanted.has(key)) {
        row.remove();
        this.#rows.delete(key);
      }
    }
    [...wanted].forEach(([key, make], index) => {
      if (this.#rows.has(key)) return;
      this.#rows.set(key, make());
      this.node.insertBefore(this.#rows.get(key), this.node.children[index] ?? null);
    });
    const { runtime, activity, isOpen, stale } = this.#status;
    const facts = [isOpen ? runtime : "closed", stale.length && `${stale.length} stale`, activity];
    this.node.querySelector(".cw-facts").textContent = facts.filter(Boolean).join(" · ");
  }

  *#wantedRows() {
    const { isOpen, isTakenOver, prompt, requests, problem } = this.#status;
    yield [`top ${isOpen} ${isTakenOver}`, () => this.#top()];
    if (!this.#isConnected) {
      const text = "Disconnected, and trying again. If Cellwright has stopped, run `cellwright open`.";
      yield ["away", () => this.#row("warning", words(text))];
    }
    if (!places.mayEdit) {
      const text = "The policy does not let you edit this notebook. Changes made here are not kept.";
      yield ["viewer", () => this.#row("control", words(text))];
    }
    if (problem) yield [problem, () => this.#row("warning", words(problem))];
    if (isTakenOver) yield ["control", () => this.#handBack()];
    if (prompt) yield [`prompt ${prompt.id}`, () => this.#prompt(prompt)];
    for (const request of requests) yield [request.id, () => this.#request(request)];
    for (const [text, id] of this.#notices) {
      yield [id, () => this.#notice(text, () => this.#notices.delete(text))];
    }
    if (this.#refusal) {
      yield [this.#refusal, () => this.#notice(this.#refusal, () => (this.#refusal = null))];
    }
  }

  #row(kind, ...children) {
    return element("form", { className: `cw-row cw-${kind}` }, ...children);
  }

  #form(kind, text, field, action, submit, ...between) {
    const input = element("input", { autocomplete: "off", ariaLabel: field.placeholder, ...field });
    const row = this.#row(kind, words(text), ...between, input, element("button", {}, action));
    row.onsubmit = (event) => {
      event.preventDefault();
      submit(input.value);
    };
    return row;
  }

  #top() {
    const { workspace, isOpen, isTakenOver } = this.#status;
    const takeOver = () => this.#send(`${places.workspace}/take-over`, new URLSearchParams());
    const history = link(`${places.workspace}/history/`, "History");
    history.target = "_blank";
    history.onclick = () => (history.href = this.historyLink());
    return this.#row(
      "top",
      link(`${places.pages}/`, "Cellwright"),
      link(`${places.workspace}/`, workspace),
      element("span", { className: "cw-words cw-facts" }),
      history,
      Object.assign(link(`${places.lab}download`, "Download"), { download: "" }),
      isOpen && !isTakenOver && button("Take over", takeOver),
    );
  }

  #handBack() {
    const text = "You have taken over. The agent waits until you hand back.";
    return this.#form("control", text, { placeholder: "A note for the agent" }, "Hand back", (note) =>
      this.#send(`${places.workspace}/hand-back`, new URLSearchParams({ note })),
    );
  }

  #prompt({ id, text, password, isYours, link: consent }) {
    if (consent) {
      const text = "A cell waits for your consent to reach Google Drive.";
      return this.#row("asking", words(text), link(`${places.workspace}/`, "Review"));
    }
    const field = { placeholder: "Your input", type: password ? "password" : "text" };
    const row = this.#form("asking", `A cell asks: ${text}`, field, "Send", (text) => {
      this.onAnswered();
      this.#send(`${places.lab}api/input`, { prompt: id, text });
    });
    // Or a password would be typed into the next cell, where the agent reads it.
    if (isYours) queueMicrotask(() => row.querySelector("input").focus());
    return row;
  }

  #request({ id, kind, text, options }) {
    if (kind !== "question") {
      // Only that page has room for exactly what would be granted.
      const review = Object.assign(link(`${places.workspace}/#${id}`, "Review"), { target: "_blank" });
      return this.#row("asking", words(`Waits for approval: ${text}`), review);
    }
    const answer = (answer) =>
      this.#send(`${places.pages}/requests/${id}`, new URLSearchParams({ decision: "allow", answer }));
    const field = { placeholder: "Your own answer", required: true };
    const choices = options.map((option) => button(option, () => answer(option)));
    return this.#form("asking", `The agent asks: ${text}`, field, "Answer", answer, ...choices);
  }

  #notice(text, forget) {
    const dismiss = () => {
      forget();
      this.#draw();
    };
    return Object.assign(this.#row("warning", words(text), button("OK", dismiss)), { role: "alert" });
  }
}
