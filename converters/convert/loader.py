"""The child process of `native`: loader.py FORMAT SOURCE TARGET."""

import re
import sys
from pathlib import Path

REFUSED = 3  # exit status: TARGET holds Treelite's reason, not a checkpoint
_SPARE_BYTES, _BYTES_PER_BYTE = 512 << 20, 40


def main(found: str, source: Path, target: Path) -> int:
    import treelite

    _limit_memory(_SPARE_BYTES + _BYTES_PER_BYTE * source.stat().st_size)
    try:
        if found == "lightgbm":
            model = treelite.frontend.load_lightgbm_model(source)
        else:
            encoding = "ubjson" if found == "xgboost-ubj" else "json"
            model = treelite.frontend.load_xgboost_model(source, format_choice=encoding)
    except treelite.TreeliteError as error:
        # Without the time and source line before it, or the excerpt of the file after it.
        reason = re.sub(r"^\[[\d:]+\] \S+ ", "", str(error).partition("\n")[0])
        target.write_text(ascii(reason[:200].rstrip(". "))[1:-1], "ascii")
        return REFUSED
    target.write_bytes(model.serialize_bytes())
    return 0


def _limit_memory(n_more_bytes: int) -> None:
    """Cap the growth of this process, on the one system that enforces such a cap."""
    if sys.platform == "linux":
        import resource

        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or soft > in_use + n_more_bytes:
            resource.setrlimit(resource.RLIMIT_AS, (in_use + n_more_bytes, hard))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
