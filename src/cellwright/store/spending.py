"""The ledger behind budgets and a grant's number of calls."""

import time

from cellwright.store.database import Tables


class Ledger(Tables):
    """What each payer and workspace has spent, by the minute."""

    def add(self, payer: str, workspace: str, meter: str, amount: float) -> None:
        self._sql.execute(
            "INSERT INTO spending VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT DO UPDATE SET amount = amount + ?5",
            (payer, workspace, meter, int(time.time() // 60), amount),
        )

    def of_workspace(self, workspace: str, meter: str) -> float:
        return self._total("workspace = ? AND meter = ?", workspace, meter)

    def of_payer(self, payer: str, meter: str, period: float) -> float:
        since = int((time.time() - period) // 60)
        return self._total("payer = ? AND meter = ? AND minute >= ?", payer, meter, since)

    def _total(self, condition: str, *values: object) -> float:
        return float(self._value(f"SELECT total(amount) FROM spending WHERE {condition}", *values))
