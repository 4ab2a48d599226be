// Delays the shared document's socket in both directions, and keeps its order.
(() => {
  const lag = (window.lag = { ms: 0, isMute: false, beforeHearing: null });
  window.WebSocket = class extends WebSocket {
    #sent = Promise.resolve();
    #heard = Promise.resolve();

    constructor(...given) {
      super(...given);
      if (!this.url.includes("/collaboration/room/")) return;
      lag.socket = this;
      this.addEventListener("message", (event) => {
        if (!event.isTrusted) return;
        event.stopImmediatePropagation();
        this.#heard = Promise.all([this.#heard, delay()]).then(() => {
          lag.beforeHearing?.(new TextDecoder().decode(event.data));
          this.dispatchEvent(new MessageEvent("message", { data: event.data }));
        });
      });
    }

    send(data) {
      if (this !== lag.socket) return super.send(data);
      if (lag.isMute) return;
      this.#sent = Promise.all([this.#sent, delay()]).then(() => super.send(data));
    }
  };
  const delay = () => new Promise((done) => setTimeout(done, lag.ms));
})();
