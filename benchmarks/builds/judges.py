"""Each takes the figures of some scenarios, and returns the result in words and whether its target is met."""

from collections import Counter

PACKAGE_STAGES = ("wheel", "conda", "python", "toolkit", "cutlass")
MB, GB = 10**6, 10**9


def faster(ours, *baselines):
    """A baseline is its figures, its name, and how many times as fast as that the target is."""
    ratios = [(theirs["seconds"] / ours["seconds"], theirs, name, times) for theirs, name, times in baselines]
    each = ", ".join(f"{ratio:.2f}x {name} ({_seconds(theirs)})" for ratio, theirs, name, _ in ratios)
    return f"{_seconds(ours)}: {each}", all(ratio >= times for ratio, _, _, times in ratios)


def against_tuned(times):
    return lambda ours, tuned: faster(ours, (tuned, "tuned", times))


def cold(ours, tuned, usual):
    return faster(ours, (tuned, "tuned", 1.5), (usual, "conventional", 2))


def disk(ours, tuned):
    if max(ours["freed"], tuned["freed"]) > 100 * MB:
        return "void, since another program freed disk meanwhile", False
    return f"{ours['disk'] / GB:.1f} GB (tuned: {tuned['disk'] / GB:.1f} GB)", ours["disk"] <= 17 * GB


def edit(ours):
    return f"{_seconds(ours)} (plain: {_seconds(ours['plain'])})", ours["seconds"] <= ours["plain"][
        "seconds"
    ] + 1


def change(times, megabytes):
    def judge(ours, tuned):
        pulled, theirs = ours["to pull"] / MB, tuned["to pull"] / MB
        small = f"{pulled:.1f} MB (tuned: {theirs:.1f} MB)", pulled < megabytes
        return _all(against_tuned(times)(ours, tuned), small)

    return judge


def new_base(ours, tuned, before):
    ran = [stage for stage in ours["ran"] if stage.startswith(PACKAGE_STAGES)]
    return _all(
        against_tuned(4)(ours, tuned),
        (f"{len(ran)} package stages ran", not ran),
        _no_compiler(ours),
        equal_digests(before, ours["stages"]),
    )


def fresh(ours, tuned):
    return _all(against_tuned(2)(ours, tuned), _no_compiler(ours))


def spread(final, *workers):
    """Workers ran one after another, so the slowest counts, with the final build."""
    return {"seconds": max(each["seconds"] for each in workers) + final["seconds"]}


def workers_against_tuned(tuned, final, *workers):
    return _all(against_tuned(3)(spread(final, *workers), tuned), _how(final, workers))


def workers_against_one(final_of_one, one, final, *workers):
    alone = (spread(final_of_one, one), "one worker", 6)
    return _all(faster(spread(final, *workers), alone), _how(final, workers))


def export(ours):
    theirs = ours["theirs"]
    sizes = f"{ours['size'] / GB:.2f} GB (theirs: {theirs['size'] / GB:.2f} GB)", True
    return _all(faster(ours, (theirs, theirs["title"], 2)), sizes)


def lock(figures):
    return faster(figures["ours"], (figures["release"], "release 0.1.0", 3))


def unchanged(ours):
    return _seconds(ours), ours["seconds"] < 2


def together(ours, images):
    ratio = size(*images) / max(map(size, images))
    twice = sum(count > 1 for count in Counter(ours["compiled"]).values())
    return (
        f"{twice} of {len(ours['compiled'])} objects compiled twice; {ratio:.2f}x",
        not twice and ratio <= 1.15,
    )


def compressed(ours, usual):
    """It has no target."""
    return f"{size(*ours) / GB:.2f} GB: {size(*ours) / size(*usual):.0%} of {size(*usual) / GB:.2f} GB", None


def pull(ours, usual, *_):
    return faster(ours, (usual, "conventional", 2))


def smoke_tests(ours):
    counts = Counter(ours["checks"].values())
    return f"{_seconds(ours)}; {counts['passed']} passed, {counts['skipped']} skipped", ours["seconds"] < 90


def commands(figures):
    start, others = figures["--help"]["seconds"], [figures[name] for name in ("list", "check", "render")]
    memory = max(each["memory"] for each in others) / MB
    return _all(
        (f"{start:.2f} s", start <= 0.2),
        (", ".join(map(_seconds, others)), all(each["seconds"] <= 2 for each in others)),
        (f"{memory:.0f} MB", memory < 200),
    )


def equal_digests(before, after):
    shared = [stage for stage in before if stage in after and stage.startswith((*PACKAGE_STAGES, "built-"))]
    changed = [stage for stage in shared if before[stage] != after[stage]]
    which = "".join(f", not {name}" for name in changed)
    return f"{len(shared) - len(changed)} of {len(shared)} layers equal{which}", bool(shared) and not changed


def same_gpu_code(*figures):
    pairs = list(zip(figures[::2], figures[1::2], strict=True))
    same = [ours.get(name) == theirs.get(name) for ours, theirs in pairs for name in ours | theirs]
    kernels = sum(count for ours, _ in pairs for count, _ in ours.values())
    return f"{sum(same)} of {len(same)} modules, with {kernels:,} kernels", bool(same) and all(same)


def size(*images):
    """Of their layers, each counted once."""
    return sum({digest: count for layers in images for digest, count in layers.items()}.values())


def _no_compiler(ours):
    return f"{len(ours['compiled'])} files compiled", not ours["compiled"]


def _how(final, workers):
    slowest = max(workers, key=lambda each: each["seconds"])
    left = f"the final build ({_seconds(final)}), which compiled {len(final['compiled'])} files"
    return f"the slowest of {len(workers)} workers, timed in turn ({_seconds(slowest)}), plus {left}", True


def _seconds(figures):
    return f"{figures['seconds']:.{int(figures['seconds'] < 20)}f} s"


def _all(*verdicts):
    return "; ".join(words for words, _ in verdicts), all(met for _, met in verdicts)
