// An agent's link lacks the path that this browser's cookie is for. Go there, if there is one.
const base = localStorage.getItem("cellwright.base");
const page = location.pathname.replace(/^\/ui(\/~[\w-]+)?/, "");
if (base && location.pathname.startsWith(base)) {
  localStorage.removeItem("cellwright.base");
} else if (base && document.querySelector("[data-redirects]")) {
  const query = new URLSearchParams(location.search);
  query.delete("code");
  location.replace(base + (page || "/") + (query.size ? `?${query}` : ""));
}
