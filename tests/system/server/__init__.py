"""`cellwright serve` over HTTP."""
