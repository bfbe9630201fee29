"""Tables that appear a row at a time."""


def start_table(title: str, method: str, *columns: str) -> None:
    print(f"\n### {title}\n" + f"\n{method}\n" * bool(method))
    print_row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def print_row(*cells: object) -> None:
    """Floats get three decimals, and None an empty cell."""
    texts = ("" if c is None else f"{c:z.3f}" if isinstance(c, float) else str(c) for c in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.{3 if seconds < 0.1 else 2 if seconds < 10 else 1}f} s"


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e6:,.{1 if n_bytes < 1e7 else 0}f} MB"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"
