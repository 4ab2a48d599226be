"""Every setting, with its line of help."""

TOOLSETS = ("notebook", "files", "colab")
NAMED_POLICIES = ("personal", "strict")
BASE_PYTHON = "base"

DESCRIPTIONS = {
    "home": "folder for the store and the workspaces (default: the platform's data folder)",
    "root": "the only host folder that tools may name (default: the working folder)",
    "python": "interpreter or environment for local kernels, or base (default: the nearest .venv)",
    "runtime": "runtime for workspaces that name none (default: local)",
    "policy": "personal, strict or a YAML file (default: personal)",
    "toolsets": "comma-separated groups of tools to offer (default: all)",
    "idle-exit": "seconds that a daemon with no client and no kernel stays up (default: 30)",
    "orphan-timeout": "seconds that a kernel waits for a new daemon (default: 3600)",
    "spare-kernel": "keep a local kernel ready for the next new workspace (default: true)",
    "cache-size": "most that cached cells take up for each subject; 0 turns it off (default: 10GB)",
    "undo-size": "most that old versions of the project's files take up (default: 10GB)",
    "jupyter": "Jupyter servers for the runtimes jupyter:NAME, as NAME=URL, comma-separated",
    "kubernetes": "profiles for the runtimes kubernetes:NAME, as a table or as JSON",
    "kubernetes-image": "image with Python and ipykernel; it sets up the runtime kubernetes",
    "kubernetes-namespace": "namespace for pods (default: the context's, or the server's own)",
    "kubeconfig": "the cluster (default: KUBECONFIG, the one it runs in, or ~/.kube/config)",
    "stores": "object stores for store://NAME/KEY, as NAME=URL, comma-separated",
    "host-kernel": "connection file of a running notebook's kernel, for the runtime host",
    "remote-timeout": "seconds to wait for an answer from a remote machine (default: 120)",
    "colab-account": "account for new Colab workspaces (default: default)",
    "colab-auth": "oauth2, or adc for Application Default Credentials (default: oauth2)",
    "colab-oauth-config": "JSON file of your own OAuth client, for signing in",
    "colab-project": "Google Cloud project; with it, Colab's public API is used",
    "colab-state": "the Colab CLI's sessions.json, for the names of its runtimes",
    "colab-idle": "seconds after which an unused Colab machine is released (default: 1800)",
    "executable": "the Colab CLI, for signing in (default: installed on demand)",
}
SERVING_DESCRIPTIONS = {
    "transport": "with no command: stdio, or http for `serve` (default: stdio)",
    "host": "address to listen on (default: 127.0.0.1)",
    "port": "port to listen on; 0 takes any that is free (default: 8080)",
    "path": "path of the endpoint (default: /mcp)",
    "base-url": "the address that clients use, if a proxy or a tunnel is in front",
    "tunnel": "ngrok, to be reachable through it; base-url is then your static domain",
    "auth": "token, path, google, github, oidc or none (default: token)",
    "auth-token": "a secret of at least 16 characters, or NAME:SECRET",
    "oauth-client-id": "of your application at Google, GitHub or the OIDC provider",
    "oauth-client-secret": "of that application",
    "oauth-scope": "a scope to ask for, beside those that say who is signing in",
    "oauth-redirect-path": "the application's callback (default: /auth/callback)",
    "oauth-no-consent": "skip the page that asks before a new client signs in",
    "oidc-config-url": "the provider's /.well-known/openid-configuration",
    "allowed-identity": "an address, @domain or GitHub login that may sign in",
    "identity-policy": "WHO=POLICY, for an address, @domain, login or token's name",
    "allowed-host": "a further name by which clients reach this server",
    "allowed-origin": "a web page's origin from which the endpoint may be called",
    "allow-unauthenticated": "permit auth=none beyond loopback",
    "metrics-token": "a bearer token that opens /metrics and nothing else",
    "rate-limit": "requests a minute for each subject (default: 3000)",
    "link-seconds": "for how long a download or upload link works (default: 900)",
    "max-workspaces": "open workspaces for each subject (default: 64)",
    "max-workspaces-total": "open workspaces in all (default: 256)",
    "only-workspace": "serve this one workspace, so that calls need not name it",
    "stop-with-stdin": "stop when standard input closes",
}
REPEATED = (
    *("auth-token", "oauth-scope", "allowed-identity", "identity-policy"),
    *("allowed-host", "allowed-origin"),
)
SWITCHES = ("oauth-no-consent", "allow-unauthenticated", "stop-with-stdin")
