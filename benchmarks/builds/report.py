"""Turns the figures into the table and plot of docs/performance.md, and judges each row."""

import statistics
from collections import Counter

STABLE_STAGES = ("wheel", "conda", "python", "toolkit", "built-")
WAYS = {
    "conventional": "Conventional",
    "tuned": "Tuned",
    "nvidia": "imagebuilder, nvidia",
    "slim": "imagebuilder, slim",
}
MB = 10**6


def size(layers):
    return sum(layers.values())


def to_pull(old, new):
    return sum(count for digest, count in new.items() if digest not in old)


def faster(ours, theirs, name):
    return f"{theirs / ours:.1f}x {name} ({theirs:.0f} s)"


def changed_stages(before, after):
    shared = [stage for stage in before if stage in after and stage.startswith(STABLE_STAGES)]
    return [stage for stage in shared if before[stage] != after[stage]], len(shared)


def cold(f, base):
    ours, usual, tuned = f[f"{base} cold"], f["conventional cold"], f["tuned cold"]
    result = f"{ours:.0f} s: {faster(ours, usual, 'conventional')}, {faster(ours, tuned, 'tuned')}"
    return result, usual >= 2 * ours and tuned >= 1.5 * ours


def cold_full(f):
    ours, tuned = f["together"], f["tuned full cold"]
    return f"{ours:.0f} s: {faster(ours, tuned, 'tuned')}", tuned >= 2 * ours


def fresh(f):
    ours, usual, compiled = f["fresh"], f["conventional cold"], len(f["fresh compiled"])
    result = f"{ours:.0f} s: {faster(ours, usual, 'conventional')}; {compiled} files compiled"
    return result, usual >= 8 * ours and not compiled


def bump(f):
    ours, tuned = f["slim bump"], f["tuned bump"]
    pulled, theirs = (to_pull(f[f"{way} layers"], f[f"{way} bump layers"]) / MB for way in ("slim", "tuned"))
    result = f"{ours:.0f} s: {faster(ours, tuned, 'tuned')}; {pulled:.0f} MB (tuned: {theirs:.0f} MB)"
    return result, tuned >= 2 * ours and pulled < 50


def new_base(f):
    changed, count = changed_stages(f["slim stages"], f["slim new base stages"])
    compiled = len(f["slim new base compiled"])
    result = (
        f"{f['slim new base']:.0f} s; {compiled} files compiled; {len(changed)} of {count} layers changed"
    )
    return result, not compiled and not changed


def unchanged(f):
    return f"{f['unchanged']:.1f} s", f["unchanged"] < 2


def together(f):
    images = f["together layers"]
    ratio = size({digest: count for image in images for digest, count in image.items()}) / max(
        map(size, images)
    )
    twice = sum(count > 1 for count in Counter(f["together compiled"]).values())
    return (
        f"{twice} of {len(f['together compiled'])} objects compiled twice; {ratio:.2f}x",
        not twice and ratio <= 1.15,
    )


def compressed(f):
    ours, usual, checks = size(f["slim layers"]), size(f["conventional layers"]), f["slim checks"]
    result = f"{ours / 1e9:.2f} GB: {ours / usual:.0%} of {usual / 1e9:.2f} GB"
    return result, ours <= 0.55 * usual and "failed" not in checks.values()


def pull(f):
    ours, usual = f["slim pull"], f["conventional pull"]
    return f"{ours:.0f} s: {faster(ours, usual, 'conventional')}", usual >= 2 * ours


def smoke_tests(f):
    counts = Counter(f["slim checks"].values())
    return f"{f['slim tests']:.0f} s; {counts['passed']} passed, {counts['skipped']} skipped", f[
        "slim tests"
    ] < 90


def commands(f):
    names = ("list", "check", "render")
    memory = max(f[f"{name} memory"] for name in names) / MB
    result = f"{f['--help']:.2f} s; " + ", ".join(f"{f[name]:.1f} s" for name in names) + f"; {memory:.0f} MB"
    return result, f["--help"] <= 0.2 and all(f[name] <= 2 for name in names) and memory < 200


def equal_digests(f):
    changed, count = changed_stages(f["nvidia stages"], f["slim stages"])
    return (
        f"{count - len(changed)} of {count} equal{''.join(f'; not {name}' for name in changed)}",
        not changed,
    )


def same_gpu_code(f):
    pairs = [(f["slim gpu code"], f["tuned gpu code"]), (f["together gpu code"], f["tuned full gpu code"])]
    same = [ours.get(name) == theirs.get(name) for ours, theirs in pairs for name in ours | theirs]
    kernels = sum(count for ours, _ in pairs for count, _ in ours.values())
    return f"{sum(same)} of {len(same)} modules, with {kernels:,} kernels", bool(same) and all(same)


ROWS = [
    ("Cold build, slim base", "2x conventional, 1.5x tuned", lambda f: cold(f, "slim")),
    ("Cold build, nvidia base", "the same", lambda f: cold(f, "nvidia")),
    ("Cold deepspeed-full (second cell)", "2x tuned", cold_full),
    ("Fresh machine, cache in a registry, one package bumped", "8x conventional; no compiler", fresh),
    ("One small package changed", "2x tuned; under 50 MB to pull", bump),
    ("Base updated, OS packages installed again", "no compiler; no package layer changes", new_base),
    ("Nothing changed", "under 2 s", unchanged),
    ("Three stacks together (second cell)", "nothing twice; 1.15x the largest", together),
    ("Compressed size, slim base", "55% of conventional", compressed),
    ("Pull to first import, slim base", "2x conventional", pull),
    ("Smoke tests with no GPU", "under 90 s", smoke_tests),
    ("`--help`; `list`, `check`, `render` of 500 cells", "0.2 s; 2 s each, 200 MB", commands),
    ("Package layers of two cold builds", "equal digests", equal_digests),
    ("GPU code, against the tuned build's", "the same", same_gpu_code),
]


def table(figures):
    lines = ["| Scenario | Target | Result | Met |", "|---|---|---|---|"]
    for scenario, target, judge in ROWS:
        try:
            result, met = judge(figures)
        except KeyError:
            result, met = "not run", False
        lines.append(f"| {scenario} | {target} | {result} | {'yes' if met else '**no**'} |")
    return "\n".join(lines)


def draw(figures, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    panels = {
        "Cold build (s)": lambda way: figures.get(f"{way} cold", 0),
        "Compressed size (GB)": lambda way: round(size(figures.get(f"{way} layers", {})) / 1e9, 2),
    }
    figure, axes = plt.subplots(1, len(panels), figsize=(8, 2.2), sharey=True, layout="constrained")
    for axis, (title, value_of) in zip(axes, panels.items(), strict=True):
        values = [value_of(way) for way in WAYS]
        bars = axis.barh(list(WAYS.values()), values, color=["#9aa3ad", "#9aa3ad", "#5b9bd5", "#1f66b0"])
        axis.bar_label(bars, fmt="%.0f" if statistics.mean(values) > 10 else "%.1f", padding=3)
        axis.set(title=title, xticks=[], xmargin=0.15)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None})
