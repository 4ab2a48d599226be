"""A proof in words."""

from cellwright.core.publishing.result import GateResult
from cellwright.text import count, some


def describe(proof: GateResult, most_findings: int = 3) -> str:
    failed = {name: check.findings for name, check in proof.checks.items() if not check.passed}
    runs = count(proof.clean_runs, "clean run")
    outcome = f"fails {', '.join(failed)}" if failed else "passes all six checks"
    lines = [f"{proof.verdict}: revision {proof.revision} of {proof.notebook} {outcome} ({runs})."]
    for name, findings in failed.items():
        for finding in findings[:most_findings]:
            lines.append(f"{name}{f', {finding.cell}' if finding.cell else ''}: {finding.message}")
        if rest := findings[most_findings:]:
            cells = some(list(dict.fromkeys(finding.cell for finding in rest if finding.cell)))
            lines.append(f"{name}: {len(rest):,} more{f', in {cells}' if cells else ''}.")
    if "top_to_bottom" in failed:
        lines.append("The cells below that one did not run, so they are not checked yet.")
    if proof.unseeded and not failed and not proof.waivers:
        lines.append(
            f"{proof.unseeded} draws random numbers with no seed. The runs agreed, and a seed "
            "would make sure that every run does."
        )
    if proof.unsorted and not failed:
        lines.append(
            f"{proof.unsorted} lists a folder, and another machine may do so in another order. "
            "If the order matters, put sorted() around it."
        )
    if proof.waivers:
        lines.append(f"Waived: {some([str(waiver) for waiver in proof.waivers])}.")
    if not failed and not proof.isolated:
        lines.append("No sandbox was there, so the clean run's reads were watched, not confined.")
    return "\n".join(lines)
