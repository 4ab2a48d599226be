"""The chart in docs/reference/performance.md."""

from matplotlib import rc_context
from matplotlib.figure import Figure

SUBJECTS = {"Cellwright": "#1f6feb", "jupymcp": "#d08a2e", "Bare kernel": "#a8afb8"}


def draw(compared, path):
    """One panel for each row of times, as they differ a hundredfold."""
    # Text stays text, and the same times give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(7, 0.95 * len(compared)), layout="constrained")
        for axes, (name, times) in zip(
            figure.subplots(len(compared)), compared.items(), strict=True
        ):
            bars = axes.barh(list(SUBJECTS), times, color=list(SUBJECTS.values()))
            axes.bar_label(bars, [f"{time:,.{int(time < 100)}f} ms" for time in times], padding=4)
            axes.set_title(name, loc="left", fontsize=10, fontweight="bold")
            axes.set(xlim=(0, max(times) * 1.15), xticks=[], frame_on=False)
            axes.tick_params(length=0)
            axes.invert_yaxis()
        figure.savefig(path, metadata={"Date": None, "Creator": None})
