"""The live notebook: JupyterLab's front end on our own core, with no Jupyter server."""
