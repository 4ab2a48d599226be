# An agent may analyse the CSV files that it names, and do nothing else.
extends: strict
execution: {max_cell_runtime: 2m, max_training_runs: 2}
budget: {max_runtime: 20m, max_memory_bytes: 2GiB, max_disk_bytes: 1GiB}
capabilities:
  - notebook.read
  - notebook.edit
  - capability: cell.execute
    risk: medium
    limits: {max_calls: 200}
  - capability: artifact.import
    resource: {path: "*.csv"}
