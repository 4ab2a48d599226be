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

    def merge_minutes_before(self, moment: float) -> None:
        """Moves older amounts to the last minute of their day, so that no total is ever less."""
        old = f"FROM spending WHERE minute < {moment // 60:.0f} AND minute % 1440 != 1439"
        self._sql.execute(
            "INSERT INTO spending SELECT payer, workspace, meter, minute / 1440 * 1440 + 1439,"
            f" total(amount) {old} GROUP BY 1, 2, 3, 4"
            " ON CONFLICT DO UPDATE SET amount = amount + excluded.amount"
        )
        self._sql.execute(f"DELETE {old}")

    def _total(self, condition: str, *values: object) -> float:
        return float(self._value(f"SELECT total(amount) FROM spending WHERE {condition}", *values))
