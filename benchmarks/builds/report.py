"""Turns the figures into the table and plot of docs/performance.md."""

from benchmarks.builds.judges import GB, size

PLOTTED = {
    "conventional": ("Conventional", "#9aa3ad"),
    "tuned": ("Tuned", "#9aa3ad"),
    "nvidia": ("imagebuilder, nvidia", "#5b9bd5"),
    "slim": ("imagebuilder, slim", "#1f66b0"),
}
MET = {True: "yes", False: "**no**", None: ""}


def is_measured(row, figures):
    return all(need in figures for need in row.needs)


def verdict(row, figures):
    """The result in words, and whether the target is met. None is neither."""
    return row.judge(*map(figures.get, row.needs)) if is_measured(row, figures) else ("not measured", None)


def table(rows, figures):
    lines = ["| Row | Scenario | Target | Result | Met |", "|---|---|---|---|---|"]
    for name, row in rows.items():
        result, met = verdict(row, figures)
        lines.append(f"| {name} | {row.title} | {row.target} | {result} | {MET[met]} |")
    return "\n".join(lines)


def draw(figures, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    panels = {
        "Cold build (s)": ("cold", lambda cold: round(cold["seconds"])),
        "Compressed size (GB)": ("layers", lambda images: round(size(*images) / GB, 1)),
    }
    titles, colours = zip(*PLOTTED.values(), strict=True)
    figure, axes = plt.subplots(1, len(panels), figsize=(8, 2.2), sharey=True, layout="constrained")
    for axis, (title, (scenario, value_of)) in zip(axes, panels.items(), strict=True):
        values = [value_of(found) if (found := figures.get(f"{way} {scenario}")) else None for way in PLOTTED]
        bars = axis.barh(titles, [value or 0 for value in values], color=colours)
        axis.bar_label(bars, ["not measured" if value is None else value for value in values], padding=3)
        axis.set(title=title, xticks=[], xmargin=0.15)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None})
