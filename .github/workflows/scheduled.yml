# Everything that CI has no time for. docs/contributing/testing.md describes each trial.
name: Scheduled

on:
  schedule:
    - cron: "17 3 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  trial:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: thorough tests
            command: make thorough
          - name: thorough tests with pods
            command: .ci/local-cluster .venv/bin/pytest -m cluster --thorough tests/providers
          - name: histories
            command: make histories rules-off
          - name: undo rounds
            command: make undo-rounds
          - name: odd arguments
            command: make odd-arguments
          - name: faults
            command: make faults ARGS="--seed ${SEED}00"
          - name: faults with pods
            command: >-
              .ci/local-cluster env -C tests ../.venv/bin/python -m campaign
              --runtime kubernetes --faults 21 --seed "$SEED"
          - name: soak
            command: make soak
          - name: month
            command: make month
          - name: extremes
            command: make extremes
          - name: bench
            # A shared runner is too noisy to judge speed, so it fails only if it gives no report.
            command: |
              make bench ARGS="--megabytes 1000" | tee report.md || grep -q ' cores, ' report.md
              cat report.md >> "$GITHUB_STEP_SUMMARY"
    env:
      # Each run tries other cases.
      SEED: ${{ github.run_number }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The benchmark compares with the last release.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Allow the user namespaces that the sandbox and the campaign run in
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: PYTHON=python bash .ci/setup
      - name: Run it
        shell: bash
        run: ${{ matrix.command }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: evidence of ${{ matrix.name }}
          path: .bench/broken-promise
          include-hidden-files: true
          if-no-files-found: ignore
