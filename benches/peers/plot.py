"""Draw docs/error-against-time.svg from the README's table."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def main():
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    section = (
        (ROOT / "README.md").read_text(encoding="utf-8").split("## Speed")[1].split("\n## ")[0]
    )
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")][1:]
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, error, time, _, source in rows:
        if error.strip():
            place = float(time.replace(",", "")), float(error)
            colour = "tab:red" if "fastlm" in name else "0.3"
            axes.plot(
                *place, "o", color=colour, fillstyle="none" if "published" in source else "full"
            )
            label = name.strip().replace("`", "")
            axes.annotate(
                label, place, (0, 7), textcoords="offset points", ha="center", color=colour
            )
    axes.set(xscale="log", xlim=(20, 80_000), ylim=(3, 6))
    axes.set_xlabel("µs a face on one core (hollow: published error)")
    axes.set_ylabel("300-W error, % of eye-corner distance")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastlm"}):
        figure.savefig(ROOT / "docs/error-against-time.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
