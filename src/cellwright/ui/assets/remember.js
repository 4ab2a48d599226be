// Storage is kept apart by port, unlike cookies. The login page finds this sign-in there.
localStorage.setItem("cellwright.base", location.pathname.split("/", 3).join("/"));
