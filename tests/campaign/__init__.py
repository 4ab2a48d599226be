"""The fault campaign: clients work while things break, and promises are checked after each fault.

docs/reliability.md has the method. It runs as `python -m campaign`, from the tests' folder.
"""
