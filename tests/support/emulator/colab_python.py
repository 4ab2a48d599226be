"""A Python with Colab's package versions, into which pip then installs Cellwright."""

import tomllib
from functools import cache

from .programs import CACHE, _built, python_313

# Of the packages on Colab (googlecolab/backend-info at a724079), those that we or the kernel use.
ON_COLAB = """
annotated-types==0.8.0 anyio==4.14.2 attrs==26.1.0 authlib==1.7.2 beartype==0.22.9
cachetools==6.2.6 certifi==2026.7.22 cffi==2.1.1 charset-normalizer==3.4.9 click==8.4.2
cryptography==50.0.0 docstring-parser==0.18.0 entrypoints==0.4 fastjsonschema==2.22.2
fsspec==2025.3.0 google-auth==2.49.0 h11==0.16.0 httpcore2==2.10.0 httpx2==2.10.0 idna==3.18
ipykernel==6.17.1 ipython==7.34.0 itsdangerous==2.2.0 jaraco-classes==3.4.0 jaraco-context==6.1.2
jaraco-functools==4.6.0 jeepney==0.9.0 jinja2==3.1.6 joserfc==1.7.4
jsonschema-specifications==2025.9.1 jsonschema==4.26.0 jupyter-client==7.4.9 jupyter-core==5.9.1
keyring==25.7.0 markdown-it-py==4.2.0 markupsafe==3.0.3 mdurl==0.1.2 more-itertools==10.8.0
nbformat==5.11.1 nest-asyncio==1.6.0 nh3==0.3.6 opentelemetry-api==1.42.1 packaging==26.3
pillow==11.3.0 pip==24.1.2 platformdirs==4.11.3 prometheus-client==0.26.0 psutil==5.9.5
pyasn1-modules==0.4.2 pyasn1==0.6.4 pycparser==3.0 pydantic-core==2.46.4 pydantic==2.13.4
pygments==2.21.0 pyjwt==2.13.0 pyperclip==1.11.0 python-dateutil==2.9.0.post0 python-dotenv==1.2.3
python-multipart==0.0.32 pyyaml==6.0.3 pyzmq==26.2.1 referencing==0.37.0 regex==2025.11.3
requests==2.32.4 rich==13.9.4 rpds-py==2026.6.3 rsa==4.9.1 secretstorage==3.5.0 six==1.17.0
starlette==1.6.0 tornado==6.5.7 traitlets==5.7.1 truststore==0.10.4 typing-extensions==4.16.0
typing-inspection==0.4.4 tzdata==2026.3 urllib3==2.5.0 uvicorn==0.52.3 watchfiles==1.2.0
websockets==15.0.1 zstandard==0.25.0
beautifulsoup4==4.13.5 mdit-py-plugins==0.6.1 plotly==5.24.1 soupsieve==2.9.2 tenacity==9.1.4
tomlkit==0.14.0
""".split()  # noqa: SIM905
# Our other requirements. Look a new one up in that repository's pip-freeze.txt.
NOT_ON_COLAB = {
    *("css-inline", "detect-secrets", "fastmcp", "lz4", "math-core", "mcp", "picklescan", "uv"),
    *("jupytext", "pathspec", "vl-convert-python"),
}
PROJECT = tomllib.loads((CACHE.parent / "pyproject.toml").read_text())["project"]


@cache
def colab_python():
    uv = ["uv", "--no-config"]
    # pip, as in a notebook: unlike uv, it prefers a package's newest version to what is there.
    pip = ["{}/bin/python", "-m", "pip", "--disable-pip-version-check", "install", "--no-compile"]
    steps = [
        # A change to either makes a new environment.
        ["true", PROJECT["dependencies"], PROJECT["optional-dependencies"]],
        [*uv, "venv", "--no-project", "--python", python_313(), "{}"],
        [*uv, "pip", "install", "--python", "{}", *ON_COLAB],
        [*pip, "--editable", f"{CACHE.parent}[in-colab]"],
    ]
    return _built("colab-python", steps) / "bin/python"
