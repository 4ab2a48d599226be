"""`cellwright serve` for `start()`: its settings come as a line of JSON, and so does a refusal."""

import json
import os
import sys
from argparse import Namespace

from cellwright.cli.serve import serve
from cellwright.errors import Refusal


def main() -> None:
    request = json.loads(sys.stdin.readline())
    values = request["values"]
    if request["ngrok_authtoken"]:
        os.environ["NGROK_AUTHTOKEN"] = request["ngrok_authtoken"]
    try:
        serve(Namespace(), values)
    except Refusal as refusal:
        message = refusal.message.replace(values["auth-token"], "<token>")
        message = message.replace("--port or --host", "port").replace("base-url", "base_url")
        print(json.dumps({"event": "refused", "message": message}))
        sys.exit(2)


if __name__ == "__main__":
    main()
